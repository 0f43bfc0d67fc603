-- Copying a dataset's source again.

-- The dataset's options without the columns that its source has lost. Raises if one of those is a feature.
CREATE OR REPLACE FUNCTION knn._options_for_columns(description jsonb, columns text[]) RETURNS jsonb LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    gone text[] := knn._names(to_jsonb(knn._column_names(description -> 'columns')) - columns);
    lost text[] := knn._names((description -> 'features') - columns);
BEGIN
    IF lost <> '{}' THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('Dataset "%s" compares %s, which its source no longer has.', description ->> 'name', knn._quoted_list(lost)),
            HINT = 'Mend the source, exclude the column with configure, or create the dataset again with replace.';
    END IF;
    RETURN (description -> 'options') || (
        SELECT coalesce(jsonb_object_agg(key, to_jsonb(knn._names(value)) - gone), '{}')
        FROM jsonb_each(description -> 'options') WHERE key IN ('features', 'exclude', 'categorical', 'text'))
        || jsonb_strip_nulls(jsonb_build_object(
            'ordinal', (description #> '{options,ordinal}') - gone, 'cyclic', (description #> '{options,cyclic}') - gone,
            'location', (description #> '{options,location}') - ARRAY(
                SELECT name FROM knn._named_kinds(description -> 'options') WHERE kind = 'location' AND given ?| gone)));
END $$;

-- Raises if the staged rows of `new` would undo writes to the dataset. The log names the rows written since they were
-- last copied, or else says that any may have been.
CREATE OR REPLACE FUNCTION knn._refuse_to_undo_edits(old knn._datasets, new knn._datasets) RETURNS void
LANGUAGE plpgsql SET extra_float_digits = 1 AS $$
DECLARE
    id text := knn._field(knn._column_in_role(old.description, 'id'));
    shared text := (SELECT string_agg('r.' || quote_ident(stored), ', ') FROM unnest(knn._attribute_names(old.relation)) stored
                    WHERE stored = ANY (new.stored_columns));
    added_by_hand text := (SELECT string_agg(quote_ident(stored), ', ') FROM unnest(knn._attribute_names(old.relation)) stored
                           WHERE stored = ANY (new.stored_columns) AND stored <> ALL (old.stored_columns));
    is_any boolean;
    ids text[];
    undone record;
BEGIN
    SELECT bool_or(l.ids IS NULL), array_agg(DISTINCT edited) INTO is_any, ids
    FROM knn._log l LEFT JOIN unnest(l.ids) edited ON true WHERE l.dataset = old.uuid AND l.is_edit;
    is_any := is_any OR knn._ddl_fingerprint(old.relation) IS NULL;
    IF is_any IS NOT TRUE AND added_by_hand IS NOT NULL THEN  -- earlier refreshes left such a column alone
        EXECUTE format('SELECT EXISTS (SELECT FROM %s WHERE num_nonnulls(%s) > 0)', old.relation, added_by_hand) INTO is_any;
    END IF;
    IF is_any IS NOT TRUE AND ids IS NULL THEN
        RETURN;
    END IF;
    EXECUTE format('SELECT count(*) AS rows, min(id) AS example FROM (%1$s %2$s r %4$s) was FULL JOIN (%1$s %3$s r %4$s) new USING (id)
                    WHERE was.cells IS DISTINCT FROM new.cells',
                   format('SELECT %s::text COLLATE "C" AS id, ROW(%s)::text COLLATE "C" AS cells FROM', id, shared),
                   old.relation, new.relation, CASE WHEN is_any THEN '' ELSE format('WHERE %s::text = ANY ($1)', id) END)
    INTO undone USING ids;
    IF undone.rows > 0 THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('A refresh of dataset "%s" would undo writes to %s%s row%s, such as id %s. Nothing was changed.', old.name,
                             CASE WHEN is_any THEN 'up to ' END, undone.rows, CASE WHEN undone.rows > 1 THEN 's' END, left(undone.example, 80)),
            HINT = 'Make those changes in the source too, or set discard to true (--discard) to lose them.';
    END IF;
END $$;

CREATE OR REPLACE FUNCTION knn.refresh(dataset text, discard boolean) RETURNS text LANGUAGE plpgsql SET jit = off AS $$
DECLARE
    old knn._datasets := knn._lock_dataset(dataset);
    source knn._source := ROW(old.provenance ->> 'source', old.provenance ->> 'search_path', old.provenance -> 'session');
    staged knn._staged;
    options jsonb;
    prepared record;
    new knn._datasets;
    is_same boolean;
    unforced regclass;
BEGIN
    PERFORM knn._require_own_table(dataset);
    IF source.query IS NULL THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('Dataset "%s" was not made from a table or query, so there is nothing to run again.', dataset),
            HINT = 'Write to it, or create it again with replace.';
    END IF;
    PERFORM knn._check_table(dataset, old.relation, old.stored_columns);
    staged := knn._stage_query(dataset, source, old.description -> 'options', previous => old.description);
    options := knn._options_for_columns(old.description, knn._column_names(staged.columns));
    prepared := knn._describe_staged(
        dataset, staged,
        knn._without_nulls(options || jsonb_build_object(
            'task', old.description -> 'task', 'settings', old.description -> 'settings',
            -- configure may since have excluded a column that features names.
            'features', (options -> 'features') - coalesce(knn._names(options -> 'exclude'), '{}'))),
        coalesce(old.description -> 'inferred', '{}'), summary => NULL, previous => old.description);
    new := prepared.new;
    new.uuid := old.uuid;
    new.fit_epoch := old.fit_epoch + 1;
    new.description := knn._without_unfit_metric(knn._with_metric(
        jsonb_set(new.description, '{options}', options), old.uuid, old.description #>> '{learned_metric,id}'));

    -- Readers carry on with the old rows, unless the table itself must change.
    is_same := knn._has_same_columns(old.description, new.description) AND knn._has_intact_triggers(old);
    PERFORM knn._lock_table(old.relation, CASE WHEN is_same THEN 'EXCLUSIVE' ELSE 'ACCESS EXCLUSIVE' END);
    PERFORM FROM knn._datasets WHERE uuid = old.uuid FOR UPDATE;  -- as in knn._update_catalog
    unforced := knn._unforce_row_security(old.relation);
    PERFORM knn._refuse_to_undo_edits(old, new) WHERE discard IS NOT TRUE;
    PERFORM pg_advisory_xact_lock(knn._pruning_key(old.uuid));
    UPDATE knn._log l SET is_edit = false WHERE l.dataset = old.uuid AND l.is_edit;
    IF is_same THEN
        PERFORM knn._enable_triggers(old, false), knn._record_merge_drift(old, new);
    ELSE
        PERFORM knn._drop_indexes(dataset), knn._drop_triggers(old);
    END IF;
    new := knn._replace_rows(old, new, keep_table => true);
    UPDATE knn._datasets
    SET (stored_columns, key_name, fit_epoch, description, provenance, revision) = (new.stored_columns, new.key_name, new.fit_epoch, new.description, new.provenance, revision + 1)
    WHERE uuid = old.uuid;
    PERFORM knn._generate_ids(new), knn._index_partitions(new),
            CASE WHEN is_same THEN knn._enable_triggers(old, true) ELSE knn._create_triggers(new) END,
            knn._record_fit(new, prepared.fit), knn._log_reload(old.uuid);
    PERFORM knn._force_row_security(unforced), knn._queue_index_if_needed(dataset), knn._queue_upkeep_if_needed(dataset);
    RETURN knn._report_created(knn._describe(dataset));
END $$;
COMMENT ON FUNCTION knn.refresh(text, boolean) IS
'Runs a dataset''s source again with your rights, and makes the result its rows, all at once. It refuses to undo writes to the dataset itself unless discard is true. Settings, grants, policies and views stay. New columns are stored, and not compared until knn.configure names them in features.';

CREATE OR REPLACE FUNCTION knn.refresh(dataset text) RETURNS text LANGUAGE sql
RETURN knn.refresh(dataset, discard => false);
COMMENT ON FUNCTION knn.refresh(text) IS 'The same, with discard false.';
