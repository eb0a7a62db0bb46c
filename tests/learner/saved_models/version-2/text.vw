1 1 -0.5 'tag |été :0 |7 city:Lyon b city:Lyon |item :0 :1.5 a |url:0.5 :0 42
key	1 1 0.5 |title café :0 b |été x:2.5 a 42 | at:a:b x:2.5 42 |user :1.5 x:-1e-2
0 2 tag|item 42 b :0 |7 x:-1e-2 42 |item :0 |title y:0
key	0 1 0.5 |item :0 city:Lyon at:a:b |item city:Lyon | :1.5 city:Lyon x:-1e-2 |title :0 city:Lyon city:Lyon
1 2 tag|7 y:0 at:a:b |item a y:0 |url:0.5 y:0 007 |item café
key	0 1 0.5 |item :0 42 | b |title city:Lyon |user a
1 2 tag|user :0 b b | a |7 café |été :1.5
0 1 -0.5 'tag |item x:2.5 b 42 |title a | 007 café |7 x:2.5 y:0 :1.5
0 1 -0.5 'tag |item café :1.5 at:a:b |url:0.5 :0 |7 city:Lyon |été x:-1e-2 b
1 1 -0.5 'tag |url:0.5 city:Lyon at:a:b y:0 | city:Lyon 42 |item :1.5 x:2.5 a |title a 42 café
1 1 -0.5 'tag |title at:a:b y:0 y:0 |item 42 :1.5 :0 |url:0.5 a |été :1.5
1 2 |item :1.5 :1.5 |user a city:Lyon |title x:2.5 y:0 a |été a :1.5
0 1 -0.5 'tag |été x:2.5 |item city:Lyon a |7 café at:a:b | at:a:b city:Lyon b
1 |7 café |title :0 at:a:b :1.5 |item b b y:0 |url:0.5 42 at:a:b
1 |été 42 |7 :0 b |item b x:-1e-2 | y:0 b b
0 | 42 007 x:-1e-2 |été city:Lyon |user y:0 x:2.5 y:0 |url:0.5 y:0 007
1 2 tag|url:0.5 a b |user 007 007 |item 007 |item a 42 b
1 2 tag|item 42 |url:0.5 :1.5 at:a:b |item café x:-1e-2 |été 42
1 1 0.25 |item city:Lyon x:2.5 city:Lyon |item b b | x:2.5 42 |title :1.5 b b
1 2 tag|7 :0 |été :1.5 |title 007 | 007
0 2 tag|item :1.5 x:2.5 007 |item y:0 b |7 007 |été :0
key	1 1 0.5 | x:2.5 |item café a |item y:0 |user café
1 1 -0.5 'tag |title at:a:b b 007 |item x:2.5 x:-1e-2 :1.5 |user city:Lyon at:a:b | :1.5 café y:0
1 2 | a b |url:0.5 y:0 b |title x:-1e-2 :1.5 |7 a b
0 |user a city:Lyon |été city:Lyon :0 |7 x:2.5 007 007 | x:-1e-2 x:-1e-2 :1.5
0 2 tag|user x:-1e-2 y:0 |title city:Lyon at:a:b |item y:0 city:Lyon :0 |été city:Lyon :1.5 42
0 2 tag|item at:a:b 42 |url:0.5 007 007 | y:0 |item café
key	1 1 0.5 |title b city:Lyon | :1.5 :1.5 b |7 007 y:0 |item x:2.5 b
1 2 | y:0 |été :1.5 |item 007 007 :0 |title b a
key	1 1 0.5 |été b :1.5 y:0 |item at:a:b |title :0 at:a:b |url:0.5 at:a:b b city:Lyon
