-- Changing a dataset's settings and features.

-- Stores a changed catalog row, and fits the features that are `stale` or lack statistics. In a table of pgknn's own,
-- writers wait while a new feature's values are checked, since nothing has checked them before.
CREATE OR REPLACE FUNCTION knn._update_catalog(ds knn._datasets, revised knn._datasets, stale text[] DEFAULT '{}') RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    source text := knn._qualified_name(ds.relation);
    needs jsonb := knn._needed_statistics(revised.description, revised.description #>> '{settings,scaling}');
    was knn._fits;
    fit knn._fits;
    unforced regclass;
BEGIN
    PERFORM knn._check_columns(revised.description);
    stale := stale || ARRAY(SELECT jsonb_object_keys(revised.description -> 'unfitted')) || knn._changed_kinds(ds.description, revised.description);
    revised.description := knn._without_unfit_metric(revised.description - '{problems,unfitted}'::text[]);
    IF knn._measurable(revised.description) <> knn._measurable(ds.description) THEN  -- other rows may count now
        stale := stale || knn._column_names(revised.description -> 'columns');
    END IF;
    IF ds.owns_table AND NOT (ds.description -> 'features') @> (revised.description -> 'features') THEN
        PERFORM knn._lock_table(ds.relation, 'EXCLUSIVE');
        unforced := knn._unforce_row_security(ds.relation);
        -- A writer whose snapshot is older would not check the new feature. This lock makes it fail in knn._after_write.
        PERFORM FROM knn._datasets WHERE uuid = ds.uuid FOR UPDATE;
        PERFORM knn._check_values(revised.description, source);
    END IF;
    IF stale <> '{}' OR needs <> knn._needed_statistics(ds.description, ds.description #>> '{settings,scaling}')
       OR revised.description -> 'features' <> ds.description -> 'features' THEN
        unforced := coalesce(unforced, knn._unforce_row_security(ds.relation));
        was := knn._current_fit(ds.uuid);
        fit := knn._compute_fit(revised.description, source, was.statistics - stale, dataset_id => ds.uuid);
        IF fit.statistics - ARRAY(SELECT jsonb_object_keys(was.statistics)) <> fit.statistics THEN  -- partly as old as it was
            was.statistics := fit.statistics;
            fit := was;
        END IF;
        revised.fit_epoch := ds.fit_epoch + 1;
        PERFORM knn._record_fit(revised, fit);
    END IF;
    UPDATE knn._datasets
    SET description = revised.description, provenance = revised.provenance, key_name = revised.key_name, fit_epoch = revised.fit_epoch, revision = revision + 1
    WHERE uuid = ds.uuid;
    PERFORM knn._drop_unused_metrics(revised);
    PERFORM knn._force_row_security(unforced), knn._queue_index_if_needed(ds.name), knn._queue_upkeep_if_needed(ds.name);
END $$;

-- The description with weights only for its features. The half of a location that stays has the location's weight.
CREATE OR REPLACE FUNCTION knn._with_remaining_weights(description jsonb) RETURNS jsonb LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN jsonb_typeof(weights) = 'object' THEN jsonb_set(description, '{settings,feature_weights}', coalesce((
        SELECT jsonb_object_agg(feature, weight) FROM unnest(knn._names(description -> 'features')) feature,
            coalesce(weights -> feature, (
                SELECT weights -> half FROM knn._all_kinds(description), unnest(knn._names(given)) half
                WHERE kind = 'location' AND given ? feature AND NOT description -> 'features' ? half LIMIT 1)) weight
        WHERE weight IS NOT NULL), 'null')) ELSE description END
    FROM (SELECT description #> '{settings,feature_weights}') AS _ (weights)
$$;

-- The catalog row with `features` or `exclude` changed. Naming a feature ends its exclusion.
CREATE OR REPLACE FUNCTION knn._change_features(ds knn._datasets, changes jsonb) RETURNS knn._datasets LANGUAGE plpgsql AS $$
DECLARE
    options jsonb := (ds.description -> 'options') || changes;
    unforced regclass := knn._unforce_row_security(ds.relation);
    unused jsonb := to_jsonb(knn._column_names(ds.description -> 'columns')) - knn._names(ds.description -> 'features')
                    - coalesce(knn._names(ds.description #> '{options,exclude}'), '{}');
    excluded text[] := knn._names(changes -> 'exclude');
    remaining jsonb := (ds.description -> 'features') - excluded;
    -- Features that DDL has dropped or retyped. An exclude that names one is a repair, and adds to the earlier one.
    broken text[] := ARRAY(SELECT name FROM unnest(excluded) name
                           WHERE ds.description -> 'features' ? name AND ds.description -> 'problems' ? name);
    dropped text[] := knn._names(to_jsonb(broken) - knn._column_names(ds.description -> 'columns'));
    chosen record;
BEGIN
    IF options ? 'pending' THEN
        ds.description := jsonb_set(ds.description, '{options,pending}', (options -> 'pending') || changes);
    ELSE
        PERFORM knn._check_disjoint(ds.name, knn._names(changes -> 'features'), excluded);
        IF NOT changes ? 'features' AND excluded <> '{}' THEN
            -- If a broken feature is left, the error names them all, since one call must exclude them together.
            PERFORM knn._check_columns(CASE WHEN ds.description -> 'problems' ?| knn._names(remaining) THEN ds.description
                                            ELSE jsonb_set(ds.description, '{features}', remaining) END);
            IF broken <> '{}' THEN
                options := options || jsonb_build_object('features', to_jsonb(knn._names(options -> 'features')) - broken, 'exclude',
                    knn._names(to_jsonb(knn._names(ds.description #> '{options,exclude}')) - excluded) || excluded);
            END IF;
        ELSIF changes ? 'features' THEN  -- chosen afresh, from all the columns
            unused := 'null';
            IF NOT ds.owns_table THEN
                ds.description := knn._before_choosing_again(ds, options - 'exclude');
            END IF;
            ds.description := ds.description || CASE changes -> 'features' WHEN 'null' THEN jsonb '{"features": []}' ELSE '{}' END;
        END IF;
        options := options || jsonb_build_object('features', knn._names(options -> 'features'), 'exclude',
            to_jsonb(knn._names(options -> 'exclude')) - dropped - coalesce(knn._names(changes -> 'features'), '{}'));
        ds.description := ds.description || jsonb_build_object('options', knn._without_nulls(options), 'features', (ds.description -> 'features') - broken);
        chosen := knn._choose_features(ds.description, knn._qualified_name(ds.relation), rows => NULL,
                                       held_back => knn._names(unused), earlier_notes => NULL);
        ds.description := jsonb_set(ds.description, '{features}', to_jsonb(chosen.features));
        ds.description := knn._with_whole_features(knn._with_remaining_weights(ds.description));
        ds.provenance := jsonb_set(ds.provenance, '{feature_notes}', to_jsonb(chosen.notes));
    END IF;
    PERFORM knn._force_row_security(unforced);
    RETURN ds;
END $$;

-- The `revised` description, with options.learned set if its feature weights were learned from the rows: a tune must
-- then learn them again in each fold. Weights that are `given` were learned if the caller says so, if they are the
-- learned ones already stored, or if they are a tune's result, whether knn.apply or the user passes it on.
CREATE OR REPLACE FUNCTION knn._mark_learned_weights(ds knn._datasets, revised jsonb, given boolean, learned boolean)
RETURNS jsonb LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN jsonb_typeof(weights) = 'object' AND (
        was_learned AND (NOT given OR weights = ds.description #> '{settings,feature_weights}')
        OR given AND (learned OR EXISTS (
            SELECT FROM knn._jobs j WHERE j.dataset = ds.uuid AND (j.result -> 'learned')::jsonb = weights)))
    THEN jsonb_set(revised, '{options,learned}', 'true') ELSE revised #- '{options,learned}' END
    FROM (SELECT revised #> '{settings,feature_weights}', ds.description -> 'options' ? 'learned') AS _ (weights, was_learned)
$$;

-- Takes settings, `features`, `exclude`, `time` and the id of a stored `learned_metric`. A JSON null brings back the default.
-- `note` tells the user if a column that was not named became a feature. `learned` marks feature weights that came from the rows,
-- which tuning must then learn again in each fold.
CREATE OR REPLACE FUNCTION knn._configure(name text, changes jsonb, learned boolean DEFAULT false,
                                          OUT description jsonb, OUT note text)
LANGUAGE plpgsql SET jit = off AS $$
DECLARE
    ds knn._datasets := knn._lock_dataset(name);
    revised knn._datasets := ds;
    settings jsonb;
    unforced regclass;
BEGIN
    PERFORM knn._check_table(name, ds.relation, ds.stored_columns), knn._require_keys(name, 'setting',
        CASE jsonb_typeof(changes) WHEN 'object' THEN changes - 'learned_metric' ELSE changes END,
        ARRAY(SELECT jsonb_object_keys(knn._default_settings())) || '{features,exclude,time}');
    settings := changes - '{features,exclude,time,learned_metric}'::text[];
    IF changes ? 'time' OR ds.description #> '{options,time}' = '"auto"' AND NOT ds.description ? 'time' THEN
        revised := knn._change_time_order(ds, changes -> 'time');
    END IF;
    IF changes ?| '{features,exclude}' THEN
        revised := knn._change_features(revised, changes - '{time,learned_metric}'::text[] - ARRAY(SELECT jsonb_object_keys(settings)));
    END IF;
    revised.description := knn._change_settings(revised.description - 'first_names', settings);
    IF revised.description -> 'options' ? 'pending' THEN  -- its first rows make the dataset anew, from these
        revised.description := jsonb_set(revised.description, '{options,pending,settings}',
                                         knn._without_nulls((revised.description #> '{options,pending,settings}') || settings));
    END IF;
    revised.description := knn._mark_learned_weights(ds, revised.description, settings ? 'feature_weights', learned);
    IF changes ? 'learned_metric' THEN
        revised.description := knn._with_metric(revised.description, ds.uuid, changes ->> 'learned_metric');
    END IF;
    IF settings ?| '{k,class_weight}' THEN
        unforced := knn._unforce_row_security(ds.relation);
        PERFORM knn._check_k_fits(revised.description, knn._qualified_name(ds.relation)) WHERE settings ? 'k';
        -- Weights that it has already stand, though a class may since have lost its rows.
        PERFORM knn._check_weighted_labels(revised.description, knn._qualified_name(ds.relation))
        WHERE revised.description #> '{settings,class_weight}' <> ds.description #> '{settings,class_weight}';
        PERFORM knn._force_row_security(unforced);
    END IF;
    IF revised <> ds THEN
        PERFORM knn._update_catalog(ds, revised), knn._encode_now(name, only_small => true);
    END IF;
    IF knn._names(changes -> 'exclude') <> '{}' AND NOT changes ? 'features' THEN
        note := format('exclude replaces the earlier exclude, so dataset "%s" now compares ', name)
            || knn._quoted_list(knn._names((revised.description -> 'features') - knn._names(ds.description -> 'features')))
            || '. Name every column to leave out.';
    END IF;
    IF note IS NOT NULL THEN
        RAISE NOTICE '%', note;
    END IF;
    description := knn._describe(name);
END $$;
