"""What an application uses: the app, its tasks and their results.

Imports point one way. `base_app` is at the bottom, followed by `control` and `events`, `result`,
`publishing`, `canvas`, `producer`, `task` and `app`.
"""
