-- Changing a column's type or traits, as an upsert may need.

-- Widens a column of integers to floats, or gives a column that is all null any type.
CREATE OR REPLACE FUNCTION knn._retype(name text, column_name text, type text, dims int) RETURNS void
LANGUAGE plpgsql SET jit = off AS $$
DECLARE
    ds knn._datasets := knn._lock_dataset(name);
    revised knn._datasets := ds;
    names text[] := knn._column_names(ds.description -> 'columns');
    place int := array_position(names, column_name) - 1;
    col jsonb := ds.description -> 'columns' -> place;
    widens boolean := col ->> 'type' = 'integer' AND type = 'float';
    unforced regclass;
    lost text;
    retyped jsonb;
BEGIN
    PERFORM knn._require_known(name, 'column', ARRAY[column_name], names);
    IF col ->> 'type' = type AND (col ->> 'dims')::int = coalesce(dims, 0) THEN
        RETURN;  -- another writer was first
    END IF;
    PERFORM knn._lock_table(ds.relation);
    unforced := knn._unforce_row_security(ds.relation);
    EXECUTE format(CASE WHEN widens THEN 'SELECT %1$s::text FROM %2$s r WHERE %1$s::float8 >= 2 ^ 63 OR %1$s::float8::bigint <> %1$s LIMIT 1'
                        ELSE 'SELECT %1$s::text FROM %2$s r WHERE %1$s IS NOT NULL LIMIT 1' END, knn._field(col), ds.relation) INTO lost;
    IF lost IS NOT NULL OR column_name = ds.description ->> 'id' OR (column_name = ds.description ->> 'target'
        AND (type = 'vector' OR (ds.description ->> 'task' = 'regression' AND NOT type IN ('integer', 'float')))) THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('Column "%s" of dataset "%s" cannot change from %s to %s%s.', column_name, name,
                             col ->> 'type', type, ' without losing values such as ' || left(lost, 40)),
            HINT = format('Give %s values, or replace the dataset.', col ->> 'type');
    END IF;

    PERFORM knn._drop_indexes(name), knn._protect_columns(ds.relation, array_remove(ds.stored_columns, (col ->> 'stored')::name));
    BEGIN
        EXECUTE format('ALTER TABLE %s ALTER %I TYPE %s %s', ds.relation, col ->> 'stored', knn._sql_type(type, dims),
                       CASE WHEN NOT widens THEN 'USING NULL' END);
    EXCEPTION WHEN feature_not_supported THEN
        GET STACKED DIAGNOSTICS lost = PG_EXCEPTION_DETAIL;
        PERFORM knn._raise_dependents(name, format('make column "%s" %s', column_name, type), lost);
    END;
    SELECT each || jsonb_build_object('name', column_name) INTO retyped
    FROM jsonb_array_elements(knn._columns_of(ds.relation, '{}')) each WHERE each -> 'stored' = col -> 'stored';
    retyped := retyped || coalesce(knn._declared_kind(retyped, ds.description -> 'options'), '{}');
    revised.description := knn._with_checked_kinds(jsonb_set(ds.description, ARRAY['columns', place::text], retyped));
    revised.key_name := knn._rename_key(ds.relation);
    PERFORM knn._check_partition_column(revised.description);
    PERFORM knn._check_values(revised.description, ds.relation::text), knn._protect_columns(ds.relation, ds.stored_columns),
            knn._update_catalog(ds, revised, stale => CASE WHEN widens THEN '{}' ELSE ARRAY[column_name] END),
            knn._force_row_security(unforced), knn._log_reload(ds.uuid);
END $$;

-- Adds traits, such as an order of categories, to the columns' descriptions. It does nothing unless the caller owns the
-- dataset. A longer order gives an ordinal other ranks.
CREATE OR REPLACE FUNCTION knn._add_traits(name text, traits jsonb) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    orders jsonb;
    ds knn._datasets;
    revised knn._datasets;
BEGIN
    SELECT jsonb_object_agg(key, value -> 'order') INTO orders FROM knn._datasets d, jsonb_each(traits)
    WHERE d.name = _add_traits.name AND value ? 'order' AND d.description #> '{options,ordinal}' ? key;
    IF orders IS NOT NULL THEN
        ds := knn._lock_dataset(name);
        revised := ds;
        revised.description := knn._with_kinds(jsonb_set(ds.description, '{options}', knn._checked_kind_options(name, jsonb_set(
            ds.description -> 'options', '{ordinal}', (ds.description #> '{options,ordinal}') || orders))));
        PERFORM knn._update_catalog(ds, revised), knn._log_reload(ds.uuid);
    END IF;
    UPDATE knn._datasets d SET revision = revision + 1, description = jsonb_set(description, '{columns}', (
        SELECT jsonb_agg(col || coalesce(traits -> (col ->> 'name'), '{}')) FROM jsonb_array_elements(description -> 'columns') col))
    WHERE d.name = _add_traits.name;
END $$;
