"""hipDNN: graphs, override tables and the policy that applies them."""
