-- Giving a dataset new rows. They are merged into its table, which keeps whatever users have attached to it, and
-- leaves the old rows to readers whose snapshot is older: a TRUNCATE or a new table would look empty to them.

CREATE OR REPLACE FUNCTION knn._has_same_columns(old jsonb, new jsonb) RETURNS boolean LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN (SELECT bool_and(jsonb_path_query_array(old, path) = jsonb_path_query_array(new, path))
        FROM unnest('{$.id,$.generated_id,$.columns[*].stored,$.columns[*].sql_type}'::jsonpath[]) path);

-- Raises Postgres's complaint about dependent objects without its advice to use CASCADE.
CREATE OR REPLACE FUNCTION knn._raise_dependents(dataset text, action text, detail text) RETURNS void LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    RAISE dependent_objects_still_exist USING
        MESSAGE = format('Dataset "%s" cannot %s, since other objects depend on it: %s.', dataset, action,
                         replace(detail, E'\n', '; ')),
        HINT = 'Drop or change those first.';
END $$;

-- Whether the staging table can replace the old one with nothing lost: no schema, grant, policy, view, index or comment.
CREATE OR REPLACE FUNCTION knn._can_swap_table(old knn._datasets, staging regclass) RETURNS boolean LANGUAGE sql STABLE
RETURN EXISTS (
    SELECT FROM pg_class was, pg_class new
    WHERE was.oid = old.relation AND new.oid = staging AND NOT was.relrowsecurity
        AND (was.relnamespace, was.relowner, was.reltablespace, was.relacl::text)
            IS NOT DISTINCT FROM (new.relnamespace, new.relowner, new.reltablespace, new.relacl::text)
) AND NOT EXISTS (
    SELECT FROM pg_attribute WHERE attrelid = old.relation AND attnum > 0 AND NOT attisdropped
        AND (attacl IS NOT NULL OR attname <> ALL (old.stored_columns))
    UNION ALL SELECT FROM pg_description WHERE objoid = old.relation AND classoid = 'pg_class'::regclass
    UNION ALL SELECT FROM pg_depend d, pg_class was
    WHERE was.oid = old.relation AND d.refobjid IN (was.oid, was.reltype) AND d.deptype <> 'i'
        AND d.refclassid IN ('pg_class'::regclass, 'pg_type'::regclass)
        AND d.objid NOT IN (SELECT oid FROM pg_constraint WHERE conrelid = was.oid AND contype IN ('p', 'n'))
);

-- Gives the primary key a new name, by which knn._describe tells an older snapshot that the columns have changed.
CREATE OR REPLACE FUNCTION knn._rename_key(relation regclass) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    key text := knn._internal_name('key', gen_random_uuid());
    was name;
BEGIN
    FOR was IN SELECT conname FROM pg_constraint WHERE conrelid = relation AND contype = 'p' LOOP
        EXECUTE format('ALTER TABLE %s RENAME CONSTRAINT %I TO %I', relation, was, key);
    END LOOP;
    RETURN key;
END $$;

-- Runs an UPDATE or DELETE on a table that has no primary key just now, and counts its rows. Where all tables are published,
-- Postgres refuses that unless the table has a replica identity.
CREATE OR REPLACE FUNCTION knn._write_without_key(relation regclass, statement text) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    lacks_identity boolean := (SELECT relreplident = 'd' FROM pg_catalog.pg_class WHERE oid = relation);
    written bigint;
BEGIN
    IF lacks_identity THEN
        EXECUTE format('ALTER TABLE %s REPLICA IDENTITY FULL', relation);
    END IF;
    EXECUTE statement;
    GET DIAGNOSTICS written = ROW_COUNT;
    IF lacks_identity THEN
        EXECUTE format('ALTER TABLE %s REPLICA IDENTITY DEFAULT', relation);
    END IF;
    RETURN written;
END $$;

-- Alters the old table until it has the new one's columns, and returns its key's name. Columns that users added stay.
CREATE OR REPLACE FUNCTION knn._alter_columns(old knn._datasets, new knn._datasets) RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    id jsonb := knn._column_in_role(new.description, 'id');
    old_key record;
    is_rekeyed boolean;
    changes text;
    detail text;
BEGIN
    SELECT c.conname, a.attname, format_type(a.atttypid, a.atttypmod) AS sql_type INTO old_key
    FROM pg_constraint c JOIN pg_attribute a ON a.attrelid = c.conrelid AND a.attnum = c.conkey[1]
    WHERE c.conrelid = old.relation AND c.contype = 'p';
    is_rekeyed := (old_key.attname::text, old_key.sql_type) IS DISTINCT FROM (id ->> 'stored', id ->> 'sql_type');
    IF FOUND AND old.description -> 'generated_id' = 'true' THEN
        EXECUTE format('ALTER TABLE %s ALTER %I DROP IDENTITY', old.relation, old_key.attname);
    END IF;
    IF is_rekeyed THEN
        IF old_key.conname IS NOT NULL THEN
            EXECUTE format('ALTER TABLE %1$s DROP CONSTRAINT %2$I; ALTER TABLE %1$s ALTER %3$I DROP NOT NULL',
                           old.relation, old_key.conname, old_key.attname);
        END IF;
        PERFORM knn._write_without_key(old.relation, format('DELETE FROM %s', old.relation));
    END IF;

    SELECT string_agg(CASE WHEN col IS NULL THEN format('DROP %I', attname)
                           WHEN attname IS NULL THEN format('ADD %I %s', col ->> 'stored', col ->> 'sql_type')
                           ELSE format('ALTER %I TYPE %s USING NULL', attname, col ->> 'sql_type') END, ', ' ORDER BY place)
    INTO changes
    FROM (SELECT attname, format_type(atttypid, atttypmod) AS sql_type FROM pg_attribute
          WHERE attrelid = old.relation AND attnum > 0 AND NOT attisdropped) was
    FULL JOIN jsonb_array_elements(new.description -> 'columns') WITH ORDINALITY wanted (col, place) ON attname = col ->> 'stored'
    WHERE sql_type IS DISTINCT FROM col ->> 'sql_type' AND (col IS NOT NULL OR attname = ANY (old.stored_columns));
    IF changes IS NOT NULL THEN
        EXECUTE format('ALTER TABLE %s %s', old.relation, changes);
    END IF;
    RETURN CASE WHEN is_rekeyed THEN knn._add_key(new.description, old.relation) ELSE knn._rename_key(old.relation) END;
EXCEPTION WHEN dependent_objects_still_exist OR feature_not_supported THEN
    GET STACKED DIAGNOSTICS detail = PG_EXCEPTION_DETAIL;
    PERFORM knn._raise_dependents(old.name, 'lose or retype a column', detail);
END $$;

-- Makes the table's rows those of the staging table, and drops that. Equal rows are not written, so they cost no space and
-- no foreign key acts on them.
CREATE OR REPLACE FUNCTION knn._merge_rows(relation regclass, new knn._datasets) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    names text;
    olds text;
    news text;
BEGIN
    SELECT string_agg(name, ', '), string_agg('old.' || name, ', '), string_agg('new.' || name, ', ')
    INTO names, olds, news FROM unnest(new.stored_columns) stored, quote_ident(stored) name;
    EXECUTE format($merge$
        DELETE FROM %1$s old WHERE NOT EXISTS (SELECT FROM %2$s new WHERE new.%3$I = old.%3$I);
        UPDATE %1$s old SET (%4$s) = ROW(%6$s) FROM %2$s new WHERE new.%3$I = old.%3$I AND record_image_ne(ROW(%5$s), ROW(%6$s));
        INSERT INTO %1$s (%4$s) SELECT %6$s FROM %2$s new WHERE NOT EXISTS (SELECT FROM %1$s old WHERE new.%3$I = old.%3$I)
            AND (SELECT count(*) FROM ONLY %1$s) < (SELECT count(*) FROM %2$s);  -- counting is quicker than the join
        DROP TABLE %2$s;
    $merge$, relation, new.relation, knn._column_in_role(new.description, 'id') ->> 'stored', names, olds, news);
END $$;

-- Replaces the rows of `old`, whose triggers are off, by the staged rows of `new`. Returns `new` with the table that they
-- end up in.
CREATE OR REPLACE FUNCTION knn._replace_rows(old knn._datasets, new knn._datasets, keep_table boolean) RETURNS knn._datasets
LANGUAGE plpgsql AS $$
BEGIN
    IF knn._has_same_columns(old.description, new.description) AND knn._altered_column(old) IS NULL THEN
        new.key_name := old.key_name;
        IF old.description -> 'generated_id' = 'true' THEN
            EXECUTE format('ALTER SEQUENCE %s RESTART', knn._id_sequence(old));
        END IF;
    ELSIF NOT keep_table AND knn._can_swap_table(old, new.relation) THEN
        -- This keeps the columns in order, and dropped ones would count against Postgres's limit for good.
        EXECUTE format('DROP TABLE %s; ALTER TABLE %s RENAME TO %I', old.relation, new.relation, (knn._name_parts(old.relation))[2]);
        RETURN new;
    ELSE
        new.key_name := knn._alter_columns(old, new);
    END IF;
    PERFORM knn._merge_rows(old.relation, new);
    new.stored_columns := ARRAY(SELECT stored FROM unnest(knn._attribute_names(old.relation)) stored WHERE stored = ANY (new.stored_columns));
    new.relation := old.relation;
    RETURN new;
END $$;
