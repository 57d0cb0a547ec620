"""What runs inside a pool process: one module for each kind of pool, and the native executor.

The process sends READY once its start hooks have run. The main process then sends a number and a
list of deliveries to run, which has more than one only in a batch, or a number and an Interrupt.
For each task the process answers with its number, its outcome, and whether it has grown too large.
"""
