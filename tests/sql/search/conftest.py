from tests.module_database import db, module_db, url  # noqa: F401
