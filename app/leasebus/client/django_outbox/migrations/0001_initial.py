"""Make the tables. Going back leaves them, since they may hold messages, or be the service's own."""

from typing import Any

from django.db import migrations

from leasebus.model.outbox import create_tables


def create(apps: Any, schema_editor: Any) -> None:
    for statement in create_tables(schema_editor.connection.vendor):
        schema_editor.execute(statement)


class Migration(migrations.Migration):  # type: ignore[misc]
    initial = True
    operations = (migrations.RunPython(create, migrations.RunPython.noop, atomic=False),)
