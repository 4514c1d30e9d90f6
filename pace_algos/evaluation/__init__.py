"""Playing episodes and reporting on them."""
