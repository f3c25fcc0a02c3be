"""The `jingwei` command. Modules that declare commands import the rest late, so that help is quick."""
