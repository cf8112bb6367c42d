description: The curves of Table 4.1
extends: pc-thesis/table-4.1
