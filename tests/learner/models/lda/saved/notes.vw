| bread:3 butter salt
| goal:2 keeper match:2
| butter:2 salt bread
| keeper goal match
| bread goal new
|
