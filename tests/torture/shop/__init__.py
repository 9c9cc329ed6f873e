"""The outbox and the inbox under faults: applications write orders, and workers must charge each exactly once.

program  the application and its handlers, which run as processes of their own
checker  the guarantees, as rules over the shop's tables
trial    one run
"""
