-- Staging tables, in which rows wait until they have been checked.

-- The Postgres type for one of the column types that a description knows.
CREATE OR REPLACE FUNCTION knn._sql_type(type text, dims int) RETURNS text LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    IF type = 'vector' AND dims > @max_dims@ THEN
        RAISE program_limit_exceeded USING
            MESSAGE = format('A vector has %s dimensions, and the limit is @max_dims:,@.', dims), HINT = 'Reduce them first.';
    ELSIF type = 'vector' AND dims > 0 THEN
        RETURN $type$@vector@.vector($type$ || dims || ')';
    ELSIF type IN ('integer', 'float', 'boolean', 'text', 'date', 'timestamp', 'timestamptz', 'jsonb') THEN
        RETURN CASE type WHEN 'integer' THEN 'bigint' WHEN 'float' THEN 'float8' ELSE type END;
    END IF;
    RAISE invalid_parameter_value USING
        MESSAGE = format('A column cannot have the type "%s" with %s dimensions.', type, coalesce(dims, 0)),
        HINT = 'Choose from: integer, float, boolean, text, date, timestamp, timestamptz, or vector with dims.';
END $$;

-- An unused name in knn_data, for a table of rows on their way in.
CREATE OR REPLACE FUNCTION knn._staging_name() RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    IF NOT has_schema_privilege('knn_data', 'CREATE') THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('Role "%s" may not create, replace or refresh datasets.', current_user),
            HINT = format('An administrator can allow it: GRANT CREATE ON SCHEMA knn_data TO %I.', current_user);
    END IF;
    RETURN 'knn_data.' || knn._internal_name('stage', gen_random_uuid());
END $$;

-- Keeps vectors in their rows for as long as a row fits a page: out of line they load and scan slower.
CREATE OR REPLACE FUNCTION knn._storage_options(has_vectors boolean) RETURNS text LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN has_vectors THEN 'WITH (toast_tuple_target = 8160)' ELSE '' END;

-- An empty staging table for [{name, type, dims}].
CREATE OR REPLACE FUNCTION knn._stage(columns jsonb, id text, OUT table_name text, OUT described jsonb)
LANGUAGE plpgsql SET jit = off AS $$
DECLARE
    names text[] := knn._column_names(columns);
BEGIN
    table_name := knn._staging_name();
    PERFORM knn._check_column_names(names);
    EXECUTE format('CREATE TABLE %s (%s) %s', table_name, (
        SELECT string_agg(concat_ws(' ', quote_ident(knn._stored_name(col ->> 'name', names)),
                                    knn._sql_type(col ->> 'type', (col ->> 'dims')::int),
                                    CASE col ->> 'name' WHEN id THEN 'NOT NULL' END), ', ')  -- spares the key a scan
        FROM jsonb_array_elements(columns) col
    ), knn._storage_options(columns @> '[{"type": "vector"}]'));
    described := knn._columns_of(table_name::regclass, names);
END $$;
