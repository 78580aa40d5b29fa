"""What a user would assemble today. Each script takes a job and prints a report, in JSON."""
