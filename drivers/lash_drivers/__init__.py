"""Everything in lash-py that touches the world: drivers, tools, models and stores."""
