"""Line formats with a compiled parser: VW text and LIBSVM."""
