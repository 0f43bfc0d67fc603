"""How values are displayed: blocks and their terminal and notebook forms, pictures, CSV and JSON."""
