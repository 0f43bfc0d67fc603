-- The triggers on a dataset's table: creating, checking, restoring and dropping them.

-- The triggers that call a dataset's write function. The last is for logical replication. Several datasets may be attached to
-- one table, so theirs are named after them.
CREATE OR REPLACE FUNCTION knn._write_triggers(ds knn._datasets) RETURNS TABLE (name text, event text, clauses text, firing text)
LANGUAGE sql IMMUTABLE PARALLEL SAFE AS $$
    SELECT CASE WHEN ds.owns_table THEN '_knn_' || purpose ELSE knn._internal_name(purpose, ds.uuid) END, event, clauses, firing
    FROM (VALUES ('insert', 'INSERT', 'REFERENCING NEW TABLE AS new_rows', 'ALWAYS'),
                 ('update', 'UPDATE', 'REFERENCING OLD TABLE AS old_rows NEW TABLE AS new_rows', 'ALWAYS'),
                 ('delete', 'DELETE', 'REFERENCING OLD TABLE AS old_rows', 'ALWAYS'),
                 ('truncate', 'TRUNCATE', '', 'ALWAYS'),
                 ('apply', 'INSERT OR UPDATE OR DELETE', 'FOR EACH ROW WHEN (knn._is_applying_rows())', 'REPLICA')
    ) triggers (purpose, event, clauses, firing)
$$;

-- Makes Postgres refuse to drop or retype these columns, by a trigger that lists them and never fires. Its name is the
-- advice that Postgres's error then quotes.
CREATE OR REPLACE FUNCTION knn._protect_columns(relation regclass, columns name[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format('CREATE OR REPLACE TRIGGER "_knn_: to change these columns, replace the dataset" BEFORE UPDATE OF %s ON %s
                    WHEN (false) EXECUTE FUNCTION pg_catalog.suppress_redundant_updates_trigger()',
                   (SELECT string_agg(quote_ident(stored), ', ') FROM unnest(columns) stored), relation);
END $$;

CREATE OR REPLACE FUNCTION knn._enable_triggers(ds knn._datasets, enabled boolean) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format('ALTER TABLE %s ', ds.relation) || (
        SELECT string_agg(format('%s TRIGGER %I', CASE WHEN enabled THEN 'ENABLE ' || firing ELSE 'DISABLE' END, name), ', ')
        FROM knn._write_triggers(ds));
END $$;

-- Creates or replaces the dataset's write function, which takes no lock on the table.
CREATE OR REPLACE FUNCTION knn._define_write_function(dataset_id uuid, body text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format('CREATE OR REPLACE FUNCTION %s RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
                    SET jit = off SET plan_cache_mode = force_generic_plan AS %L', knn._dataset_function('write', dataset_id), body);
END $$;

-- The body of the dataset's write function, if that belongs to the table's owner and the caller may change it.
CREATE OR REPLACE FUNCTION knn._changeable_body(ds knn._datasets) RETURNS text LANGUAGE sql STABLE
RETURN (SELECT prosrc FROM pg_proc WHERE oid = to_regprocedure(knn._dataset_function('write', ds.uuid))
                                     AND proowner = knn._owner_of(ds.relation) AND pg_has_role(proowner, 'USAGE'));

-- The advisory lock of whoever changes that function, since Postgres fails the later of two who do.
CREATE OR REPLACE FUNCTION knn._write_function_key(dataset_id uuid) RETURNS bigint LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN hashtextextended('pgknn function ' || dataset_id::text, 0);

-- Makes every session plan the function's SQL again, by altering it to what it is, unless another transaction is doing so.
CREATE OR REPLACE FUNCTION knn._replan_writes(ds knn._datasets) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF knn._changeable_body(ds) IS NOT NULL AND pg_try_advisory_xact_lock(knn._write_function_key(ds.uuid)) THEN
        EXECUTE format('ALTER FUNCTION %s SECURITY DEFINER', knn._dataset_function('write', ds.uuid));
    END IF;
END $$;

-- Brings the function up to the catalog's row, if the caller may. One that is left as it was stays right, and is only slower.
CREATE OR REPLACE FUNCTION knn._renew_write_function(ds knn._datasets) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    old text := knn._changeable_body(ds);
    body text := CASE WHEN old IS NOT NULL AND knn._key_definition(ds.relation) IS NOT NULL THEN knn._write_function_body(ds) END;
BEGIN
    IF body <> old THEN
        PERFORM pg_advisory_xact_lock(knn._write_function_key(ds.uuid));
        PERFORM CASE WHEN has_schema_privilege('knn_data', 'CREATE') THEN knn._define_write_function(ds.uuid, body) ELSE knn._replan_writes(ds) END;
    END IF;
END $$;

-- The trigger on the catalog. A migration raises every revision, and so renews every function that its role may replace.
CREATE OR REPLACE FUNCTION knn._follow_catalog() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF NOT NEW.owns_table AND NOT knn._used_columns(OLD.description) @> knn._used_columns(NEW.description) THEN
        PERFORM pg_advisory_xact_lock(knn._searched_columns_key(NEW.uuid));
        PERFORM knn._log_reload(NEW.uuid);
    END IF;
    PERFORM knn._renew_write_function(NEW);
    RETURN NULL;
END $$;

-- Creates the dataset's write function, which belongs to the table's owner, and the triggers that call it.
CREATE OR REPLACE FUNCTION knn._create_triggers(ds knn._datasets) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    write text := knn._dataset_function('write', ds.uuid);
    trigger record;
BEGIN
    PERFORM knn._define_write_function(ds.uuid, knn._write_function_body(ds));
    EXECUTE format('REVOKE EXECUTE ON FUNCTION %1$s FROM PUBLIC; ALTER FUNCTION %1$s OWNER TO %2$s', write, knn._owner_of(ds.relation));
    FOR trigger IN SELECT * FROM knn._write_triggers(ds) LOOP
        EXECUTE format('CREATE TRIGGER %I AFTER %s ON %s %s EXECUTE FUNCTION %s',
                       trigger.name, trigger.event, ds.relation, trigger.clauses, write);
    END LOOP;
    PERFORM knn._enable_triggers(ds, true);
    PERFORM knn._protect_columns(ds.relation, ds.stored_columns) WHERE ds.owns_table;
END $$;

-- Drops a dataset's write function once no trigger uses it. As the schema's owner, since it may be a former owner's.
CREATE OR REPLACE FUNCTION knn._drop_write_function(dataset_id uuid) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET client_min_messages = warning AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(knn._write_function_key(dataset_id));
    EXECUTE format('DROP FUNCTION IF EXISTS %s', knn._dataset_function('write', dataset_id));
END $$;

CREATE OR REPLACE FUNCTION knn._drop_triggers(ds knn._datasets) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    trigger name;
BEGIN
    FOR trigger IN
        SELECT tgname FROM pg_trigger WHERE tgrelid = ds.relation
            AND (tgfoid = to_regprocedure(knn._dataset_function('write', ds.uuid)) OR ds.stored_columns <> '{}' AND starts_with(tgname, '_knn_: '))
    LOOP
        EXECUTE format('DROP TRIGGER %I ON %s', trigger, ds.relation);
    END LOOP;
    PERFORM knn._drop_write_function(ds.uuid);
END $$;

-- Whether the triggers are all there, enabled, and run as the table's owner.
CREATE OR REPLACE FUNCTION knn._has_intact_triggers(ds knn._datasets) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT NOT EXISTS (
        SELECT name, left(firing, 1) FROM knn._write_triggers(ds)
        EXCEPT SELECT t.tgname::text, t.tgenabled::text FROM pg_catalog.pg_trigger t JOIN pg_catalog.pg_proc p ON p.oid = t.tgfoid
        WHERE t.tgrelid = ds.relation AND p.proowner = knn._owner_of(ds.relation))
$$;

-- Deletes the catalog row of a dataset whose table was dropped by hand, and says whether there was one. It has no owner
-- left, so anyone may.
CREATE OR REPLACE FUNCTION knn._delete_orphan(dataset text) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    dataset_id uuid;
BEGIN
    DELETE FROM knn._datasets WHERE name = dataset AND knn._owner_of(relation) IS NULL RETURNING uuid INTO dataset_id;
    IF FOUND THEN
        PERFORM knn._drop_write_function(dataset_id);
    END IF;
    RETURN dataset_id IS NOT NULL;
END $$;

-- The name of a column that DDL by hand has removed, retyped or, for the id, left without its key. Null if there is none.
CREATE OR REPLACE FUNCTION knn._altered_column(ds knn._datasets) RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
    columns jsonb := knn._columns_of(ds.relation, '{}');
BEGIN
    RETURN (
        SELECT was ->> 'name' FROM jsonb_array_elements(ds.description -> 'columns') was
        WHERE NOT columns @> jsonb_build_array(jsonb_build_object('stored', was -> 'stored', 'sql_type', was -> 'sql_type'))
           OR was -> 'name' = ds.description -> 'id' AND NOT EXISTS (
               SELECT FROM pg_constraint JOIN pg_attribute ON attrelid = conrelid AND conkey = ARRAY[attnum]
               WHERE conrelid = ds.relation AND contype = 'p' AND attname = was ->> 'stored')
        LIMIT 1);
END $$;

-- Creates the triggers again after a user's DDL, if the columns still have the types described. Returns the catalog row.
CREATE OR REPLACE FUNCTION knn._restore_triggers(ds knn._datasets) RETURNS knn._datasets LANGUAGE plpgsql AS $$
DECLARE
    invalid text;
BEGIN
    PERFORM knn._lock_table(ds.relation);
    invalid := CASE WHEN ds.owns_table THEN knn._altered_column(ds) END;
    IF invalid IS NOT NULL THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('The table of dataset "%s" no longer has the column "%s" as it was made.', ds.name, invalid),
            HINT = 'Give the column back its name and type, and the id its primary key. Or replace the dataset.';
    END IF;
    UPDATE knn._datasets SET stored_columns = ARRAY(SELECT stored FROM unnest(knn._attribute_names(relation)) stored WHERE stored = ANY (stored_columns))
    WHERE uuid = ds.uuid RETURNING stored_columns INTO ds.stored_columns;
    PERFORM knn._drop_triggers(ds), knn._create_triggers(ds);
    RETURN ds;
END $$;
