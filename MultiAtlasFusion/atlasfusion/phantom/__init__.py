"""A generated population of neck CTs with lymph node levels."""
