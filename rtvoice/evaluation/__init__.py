"""`rtvoice eval`: plays scenarios to an agent over its socket, and checks what came of them."""
