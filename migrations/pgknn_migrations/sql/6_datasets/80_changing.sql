-- Changing a dataset that exists: its settings, its features, a column's type.

-- Stores a changed description, and fits the features that are `stale` or lack statistics. A new feature is checked
-- while writers wait, since until now its values were free to be anything.
CREATE OR REPLACE FUNCTION knn._revise(owned knn._datasets, revised knn._datasets, stale text[] DEFAULT '{}') RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    source text := knn._qualified_name(owned.relation);
    needs jsonb := knn._needed_statistics(revised.description, revised.description #>> '{settings,scaling}');
    was knn._fits;
    fit knn._fits;
    lifted regclass;
BEGIN
    IF NOT (owned.description -> 'features') @> (revised.description -> 'features') THEN
        PERFORM knn._stop_index_build(owned.relation), knn._lock_table(owned.relation, 'EXCLUSIVE');
        lifted := knn._lift_policies(owned.relation);
        -- A writer whose snapshot is older would not check the new feature. This lock fails its entry in the log.
        PERFORM FROM knn._datasets WHERE uuid = owned.uuid FOR UPDATE;
        PERFORM knn._check_values(revised.description, source);
    END IF;
    IF stale <> '{}' OR needs <> knn._needed_statistics(owned.description, owned.description #>> '{settings,scaling}') THEN
        lifted := coalesce(lifted, knn._lift_policies(owned.relation));
        was := knn._current_fit(owned.uuid);
        fit := knn._fit_of(revised.description, source, was.statistics - stale);
        IF fit.statistics - ARRAY(SELECT jsonb_object_keys(was.statistics)) <> fit.statistics THEN  -- partly as old as it was
            SELECT was.rows, was.small, was.labelled, was.counted_from INTO fit.rows, fit.small, fit.labelled, fit.counted_from;
        END IF;
        revised.basis := owned.basis + 1;
        PERFORM knn._record_fit(revised, fit);
    END IF;
    UPDATE knn._datasets
    SET description = revised.description, origin = revised.origin, key = revised.key, basis = revised.basis, revision = revision + 1
    WHERE uuid = owned.uuid;
    PERFORM knn._force_policies(lifted), knn._queue_index_if_needed(owned.name);
END $$;

-- The catalog row with `features` or `exclude` changed. Naming a feature ends its exclusion.
CREATE OR REPLACE FUNCTION knn._change_features(owned knn._datasets, changes jsonb) RETURNS knn._datasets LANGUAGE plpgsql AS $$
DECLARE
    options jsonb := (owned.description -> 'options') || changes;
    weights jsonb := owned.description #> '{settings,feature_weights}';
    lifted regclass := knn._lift_policies(owned.relation);
    unused jsonb := to_jsonb(knn._column_names(owned.description -> 'columns')) - knn._names(owned.description -> 'features')
                    - coalesce(knn._names(owned.description #> '{options,exclude}'), '{}');
    chosen record;
BEGIN
    IF options ? 'pending' THEN
        owned.description := jsonb_set(owned.description, '{options,pending}', (options -> 'pending') || changes);
    ELSE
        PERFORM knn._check_apart(owned.name, knn._names(changes -> 'features'), knn._names(changes -> 'exclude'));
        IF changes ? 'features' THEN  -- chosen afresh, from all the columns
            unused := 'null';
            owned.description := owned.description || CASE changes -> 'features' WHEN 'null' THEN jsonb '{"features": []}' ELSE '{}' END;
        END IF;
        options := options || jsonb_build_object('features', knn._names(options -> 'features'), 'exclude',
            to_jsonb(knn._names(options -> 'exclude')) - coalesce(knn._names(changes -> 'features'), '{}'));
        owned.description := jsonb_set(owned.description, '{options}', knn._without_nulls(options));
        chosen := knn._choose_features(owned.description, knn._qualified_name(owned.relation), rows => NULL,
                                       held_back => knn._names(unused), earlier_notes => NULL);
        owned.description := jsonb_set(owned.description, '{features}', to_jsonb(chosen.features));
        owned.origin := jsonb_set(owned.origin, '{feature_notes}', to_jsonb(chosen.notes));
        IF jsonb_typeof(weights) = 'object' THEN
            owned.description := jsonb_set(owned.description, '{settings,feature_weights}', coalesce(
                (SELECT jsonb_object_agg(key, value) FROM jsonb_each(weights) WHERE key = ANY (chosen.features)), 'null'));
        END IF;
    END IF;
    PERFORM knn._force_policies(lifted);
    RETURN owned;
END $$;

-- The `revised` description, with options.learned set if its feature weights were learned from the rows: a tune must
-- then learn them again in each fold. Weights that are `given` were learned if the caller says so, if they are the
-- learned ones already stored, or if they are a tune's result, whether knn.apply or the user passes it on.
CREATE OR REPLACE FUNCTION knn._mark_learned_weights(owned knn._datasets, revised jsonb, given boolean, learned boolean)
RETURNS jsonb LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN jsonb_typeof(weights) = 'object' AND (
        was_learned AND (NOT given OR weights = owned.description #> '{settings,feature_weights}')
        OR given AND (learned OR EXISTS (
            SELECT FROM knn._jobs j WHERE j.dataset = owned.uuid AND (j.result -> 'learned')::jsonb = weights)))
    THEN jsonb_set(revised, '{options,learned}', 'true') ELSE revised #- '{options,learned}' END
    FROM (SELECT revised #> '{settings,feature_weights}', owned.description -> 'options' ? 'learned') AS _ (weights, was_learned)
$$;

-- Takes settings, `features` and `exclude`. A JSON null brings back the default. `note` tells the user
-- if a column that was not named became a feature. `learned` marks
-- feature weights that came from the rows, which tuning must then learn again in each fold.
CREATE OR REPLACE FUNCTION knn._configure(name text, changes jsonb, learned boolean DEFAULT false,
                                          OUT description jsonb, OUT note text)
LANGUAGE plpgsql SET jit = off AS $$
DECLARE
    owned knn._datasets := knn._take(name);
    revised knn._datasets := owned;
    settings jsonb;
    lifted regclass;
BEGIN
    PERFORM knn._check_table(name, owned.relation, owned.layout), knn._require_keys(name, 'setting', changes,
        ARRAY(SELECT jsonb_object_keys(knn._default_settings())) || '{features,exclude}');
    settings := changes - '{features,exclude}'::text[];
    IF settings <> changes THEN
        revised := knn._change_features(owned, changes - ARRAY(SELECT jsonb_object_keys(settings)));
    END IF;
    revised.description := knn._change_settings(revised.description, settings);
    revised.description := knn._mark_learned_weights(owned, revised.description, settings ? 'feature_weights', learned);
    IF settings ?| '{k,class_weight}' THEN
        lifted := knn._lift_policies(owned.relation);
        PERFORM knn._check_k_fits(revised.description, knn._qualified_name(owned.relation)) WHERE settings ? 'k';
        -- Weights that it has already stand, though a class may since have lost its rows.
        PERFORM knn._check_weighted_labels(revised.description, knn._qualified_name(owned.relation))
        WHERE revised.description #> '{settings,class_weight}' <> owned.description #> '{settings,class_weight}';
        PERFORM knn._force_policies(lifted);
    END IF;
    IF revised <> owned THEN
        PERFORM knn._revise(owned, revised);
    END IF;
    IF knn._names(changes -> 'exclude') <> '{}' AND NOT changes ? 'features' THEN
        note := format('exclude replaces the earlier exclude, so dataset "%s" now compares ', name)
            || knn._quoted_list(knn._names((revised.description -> 'features') - knn._names(owned.description -> 'features')))
            || '. Name every column to leave out.';
    END IF;
    IF note IS NOT NULL THEN
        RAISE NOTICE '%', note;
    END IF;
    description := knn._describe(name);
END $$;

-- Widens a column of integers to floats, or gives a column that is all null any type.
CREATE OR REPLACE FUNCTION knn._retype(name text, column_name text, type text, dims int) RETURNS void
LANGUAGE plpgsql SET jit = off AS $$
DECLARE
    owned knn._datasets := knn._take(name);
    revised knn._datasets := owned;
    names text[] := knn._column_names(owned.description -> 'columns');
    place int := array_position(names, column_name) - 1;
    col jsonb := owned.description -> 'columns' -> place;
    widens boolean := col ->> 'type' = 'integer' AND type = 'float';
    lifted regclass;
    lost text;
    retyped jsonb;
BEGIN
    PERFORM knn._require_known(name, 'column', ARRAY[column_name], names);
    IF col ->> 'type' = type AND (col ->> 'dims')::int = coalesce(dims, 0) THEN
        RETURN;  -- another writer was first
    END IF;
    PERFORM knn._stop_index_build(owned.relation), knn._lock_table(owned.relation);
    lifted := knn._lift_policies(owned.relation);
    EXECUTE format(CASE WHEN widens THEN 'SELECT %1$s::text FROM %2$s r WHERE %1$s::float8 >= 2 ^ 63 OR %1$s::float8::bigint <> %1$s LIMIT 1'
                        ELSE 'SELECT %1$s::text FROM %2$s r WHERE %1$s IS NOT NULL LIMIT 1' END, knn._field(col), owned.relation) INTO lost;
    IF lost IS NOT NULL OR column_name = owned.description ->> 'id' OR (column_name = owned.description ->> 'target'
        AND (type = 'vector' OR (owned.description ->> 'task' = 'regression' AND NOT type IN ('integer', 'float')))) THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('Column "%s" of dataset "%s" cannot change from %s to %s%s.', column_name, name,
                             col ->> 'type', type, ' without losing values such as ' || left(lost, 40)),
            HINT = format('Give %s values, or replace the dataset.', col ->> 'type');
    END IF;

    PERFORM knn._drop_indexes(name), knn._guard(owned.relation, array_remove(owned.layout, (col ->> 'stored')::name));
    BEGIN
        EXECUTE format('ALTER TABLE %s ALTER %I TYPE %s %s', owned.relation, col ->> 'stored', knn._sql_type(type, dims),
                       CASE WHEN NOT widens THEN 'USING NULL' END);
    EXCEPTION WHEN feature_not_supported THEN
        GET STACKED DIAGNOSTICS lost = PG_EXCEPTION_DETAIL;
        PERFORM knn._in_use(name, format('make column "%s" %s', column_name, type), lost);
    END;
    SELECT each || jsonb_build_object('name', column_name) INTO retyped
    FROM jsonb_array_elements(knn._columns_of(owned.relation, '{}')) each WHERE each -> 'stored' = col -> 'stored';
    IF owned.description #> '{options,categorical}' ? column_name AND type <> 'vector' THEN
        retyped := retyped || '{"kind": "category"}';
    END IF;
    revised.description := jsonb_set(owned.description, ARRAY['columns', place::text], retyped);
    revised.key := knn._rename_key(owned.relation);
    PERFORM knn._check_values(revised.description, owned.relation::text), knn._guard(owned.relation, owned.layout),
            knn._revise(owned, revised, stale => CASE WHEN widens THEN '{}' ELSE ARRAY[column_name] END),
            knn._force_policies(lifted), knn._log_reload(owned.uuid);
END $$;

-- Adds to the descriptions of columns what written rows declare, such as an order of categories. For a role that does not
-- own the dataset it does nothing.
CREATE OR REPLACE FUNCTION knn._declare(name text, traits jsonb) RETURNS void LANGUAGE sql AS $$
    UPDATE knn._datasets d SET revision = revision + 1, description = jsonb_set(description, '{columns}', (
        SELECT jsonb_agg(col || coalesce(traits -> (col ->> 'name'), '{}')) FROM jsonb_array_elements(description -> 'columns') col))
    WHERE d.name = _declare.name
$$;
