"""Moving data between the scene and the engine."""
