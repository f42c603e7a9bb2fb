"""What runs controllers: cache, work queue, status writer and leadership."""
