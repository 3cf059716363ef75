"""hipDNN as a consumer: graphs and the engine-override table."""
