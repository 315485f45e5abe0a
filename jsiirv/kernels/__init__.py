"""Arrays in, arrays out. Nothing here checks input or knows of laws."""
