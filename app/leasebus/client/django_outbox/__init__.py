"""A Django app whose migration makes the outbox and the inbox. Once it is installed, tasks go through the outbox."""
