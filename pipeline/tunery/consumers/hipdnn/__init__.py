"""hipDNN as a consumer: graphs and the engine-override table."""

# The provider that runs hipDNN itself. The tables in other providers' folders name engines that hipDNN lacks.
PROVIDER = "hipdnn"
TABLE_NAME = "engine_overrides.json"
