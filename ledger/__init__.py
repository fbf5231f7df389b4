"""The durable record: all SQL, migrations, ownership, and waking the owner."""
