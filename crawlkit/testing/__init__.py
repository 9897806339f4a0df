"""What users test their spiders and plugins with."""
