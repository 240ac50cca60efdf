"""The machines that code is generated for, and compiling for them."""
