"""Works out a run's verdicts, and writes them as text, JSON and HTML."""
