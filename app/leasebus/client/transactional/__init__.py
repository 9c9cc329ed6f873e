"""Work in the application's own database transaction: the outbox for sending, and the inbox for handling."""
