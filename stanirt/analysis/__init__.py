"""Results computed from a posterior, in one subpackage per task."""
