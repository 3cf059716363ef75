"""Problems, and the inputs they are read from."""
