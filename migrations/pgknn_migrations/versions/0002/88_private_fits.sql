-- What lets a role that row-level security restricts use a partitioned dataset's fit without reading it.

-- A stored row that such a role has read, and hands over to be measured. Missing numbers are null.
CREATE TYPE knn._visible_row AS (row_ctid tid, id text, target text, numbers float8[], vectors @vector@.vector[], categories text[]);
ALTER TYPE knn._space ADD ATTRIBUTE given_rows knn._visible_row[];  -- the scan's $7

-- If set, distances come from the dataset's owner function. It holds {uuid, settings}.
ALTER TYPE knn._search_options ADD ATTRIBUTE private_fit jsonb;

CREATE FUNCTION knn._drop_owner_functions() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';    -- defined in sql/
CREATE FUNCTION knn._create_owner_functions() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';  -- likewise
CREATE TRIGGER owner_functions_1 AFTER DELETE OR UPDATE OF stored_columns ON knn._datasets FOR EACH ROW
WHEN (OLD.description ? 'partition_by') EXECUTE FUNCTION knn._drop_owner_functions();
CREATE TRIGGER owner_functions_2 AFTER INSERT OR UPDATE OF stored_columns ON knn._datasets FOR EACH ROW
WHEN (NEW.description ? 'partition_by') EXECUTE FUNCTION knn._create_owner_functions();
