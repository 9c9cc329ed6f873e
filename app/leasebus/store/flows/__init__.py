"""Flows. A flow's row counts its messages by step and phase, and those counts say which messages may run.

Whoever changes the phase of a message also changes the count, in the same transaction and under the lock of the flow's
row. That lock is taken after every other, so whoever holds it only tries for further rows and stripes, and leaves the
work to a later transaction if they are taken.
"""
