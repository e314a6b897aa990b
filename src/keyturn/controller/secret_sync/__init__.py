"""SecretSync: a Secret kept in step with a store, and a status that follows it to the containers."""
