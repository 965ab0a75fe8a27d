"""What is done to a deployment from outside its workers: backup, restore, erase and delete."""
