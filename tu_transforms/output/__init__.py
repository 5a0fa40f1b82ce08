"""A monitor's output folder, and the state that a run resumes from."""
