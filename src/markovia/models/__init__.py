"""The model classes, which validate arguments and connect their components to inference."""
