"""Reading sessions from the store: snapshots, subscriptions and copies."""
