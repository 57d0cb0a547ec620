"""The child process that runs the app's code outside tasks, so that it cannot delay the worker."""
