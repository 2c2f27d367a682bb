"""From scopes and sizes to instruction lists. Nothing here sees a table's numbers."""
