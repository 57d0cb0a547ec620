"""What runs inside a pool process: one host for each kind of pool.

The parent sends (number, delivery) to start a task, or (number, Interrupt) to end one. A
prefork host also takes (first number, list of deliveries): see `tickets`. The host
answers (number, outcome, whether it has grown too large).
"""
