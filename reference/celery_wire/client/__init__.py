"""What an application uses: the app, its tasks and their results."""
