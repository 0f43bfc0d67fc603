-- A partitioned dataset has owner functions, by which a role that row-level security restricts uses its fit without reading it.

CREATE FUNCTION knn._drop_owner_functions() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';    -- defined in sql/
CREATE FUNCTION knn._create_owner_functions() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';  -- likewise
CREATE TRIGGER owner_functions_1 AFTER DELETE OR UPDATE OF stored_columns ON knn._datasets FOR EACH ROW
WHEN (OLD.description ? 'partition_by') EXECUTE FUNCTION knn._drop_owner_functions();
CREATE TRIGGER owner_functions_2 AFTER INSERT OR UPDATE OF stored_columns ON knn._datasets FOR EACH ROW
WHEN (NEW.description ? 'partition_by') EXECUTE FUNCTION knn._create_owner_functions();
