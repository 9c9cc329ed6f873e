from django.apps import AppConfig


class OutboxConfig(AppConfig):  # type: ignore[misc]
    name = "leasebus.client.django_outbox"
    label = "leasebus"
