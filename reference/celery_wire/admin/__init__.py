"""What operators see and do, for the command line and the dashboard alike."""
