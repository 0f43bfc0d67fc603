-- Copying a dataset's source again.

-- The dataset's options once its source has these columns. Those that it only stored may go, but not a feature.
CREATE OR REPLACE FUNCTION knn._options_among(description jsonb, columns text[]) RETURNS jsonb LANGUAGE plpgsql IMMUTABLE AS $$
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
        FROM jsonb_each(description -> 'options') WHERE key IN ('features', 'exclude', 'categorical'));
END $$;

-- Raises if the staged rows of `made` would undo writes to the dataset. The log names the rows written since they were
-- last copied, or else says that any may have been.
CREATE OR REPLACE FUNCTION knn._refuse_to_undo_edits(old knn._datasets, made knn._datasets) RETURNS void
LANGUAGE plpgsql SET extra_float_digits = 1 AS $$
DECLARE
    id text := knn._field(knn._column_in_role(old.description, 'id'));
    shared text := (SELECT string_agg('r.' || quote_ident(stored), ', ') FROM unnest(knn._layout_of(old.relation)) stored
                    WHERE stored = ANY (made.layout));
    added_by_hand text := (SELECT string_agg(quote_ident(stored), ', ') FROM unnest(knn._layout_of(old.relation)) stored
                           WHERE stored = ANY (made.layout) AND stored <> ALL (old.layout));
    is_any boolean;
    ids text[];
    undone record;
BEGIN
    SELECT bool_or(l.ids IS NULL), array_agg(DISTINCT edited) INTO is_any, ids
    FROM knn._log l LEFT JOIN unnest(l.ids) edited ON true WHERE l.dataset = old.uuid AND l.is_edit;
    is_any := is_any OR knn._definition_mark(old.relation) IS NULL;
    IF is_any IS NOT TRUE AND added_by_hand IS NOT NULL THEN  -- earlier refreshes left such a column alone
        EXECUTE format('SELECT EXISTS (SELECT FROM %s WHERE num_nonnulls(%s) > 0)', old.relation, added_by_hand) INTO is_any;
    END IF;
    IF is_any IS NOT TRUE AND ids IS NULL THEN
        RETURN;
    END IF;
    EXECUTE format('SELECT count(*) AS rows, min(id) AS example FROM (%1$s %2$s r %4$s) was FULL JOIN (%1$s %3$s r %4$s) new USING (id)
                    WHERE was.cells IS DISTINCT FROM new.cells',
                   format('SELECT %s::text COLLATE "C" AS id, ROW(%s)::text COLLATE "C" AS cells FROM', id, shared),
                   old.relation, made.relation, CASE WHEN is_any THEN '' ELSE format('WHERE %s::text = ANY ($1)', id) END)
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
    old knn._datasets := knn._take(dataset);
    source knn._source := ROW(old.origin ->> 'source', old.origin ->> 'search_path', old.origin -> 'session');
    staged knn._staged;
    options jsonb;
    prepared record;
    made knn._datasets;
    is_same boolean;
    lifted regclass;
BEGIN
    IF source.query IS NULL THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('Dataset "%s" was not made from a table or query, so there is nothing to run again.', dataset),
            HINT = 'Write to it, or create it again with replace.';
    END IF;
    PERFORM knn._check_table(dataset, old.relation, old.layout);
    staged := knn._stage_query(dataset, source, old.description -> 'options', previous => old.description);
    options := knn._options_among(old.description, knn._column_names(staged.columns));
    prepared := knn._prepare(
        dataset, staged,
        knn._without_nulls(options || jsonb_build_object(
            'task', old.description -> 'task', 'settings', old.description -> 'settings',
            -- configure may since have excluded a column that features names.
            'features', (options -> 'features') - coalesce(knn._names(options -> 'exclude'), '{}'))),
        coalesce(old.description -> 'inferred', '{}'), summary => NULL, previous => old.description);
    made := prepared.made;
    made.uuid := old.uuid;
    made.basis := old.basis + 1;
    made.description := jsonb_set(made.description, '{options}', options);

    -- Readers carry on with the old rows, unless the table itself must change.
    is_same := knn._has_same_columns(old.description, made.description) AND knn._is_attached(old.relation);
    PERFORM knn._stop_index_build(old.relation),
            knn._lock_table(old.relation, CASE WHEN is_same THEN 'EXCLUSIVE' ELSE 'ACCESS EXCLUSIVE' END);
    PERFORM FROM knn._datasets WHERE uuid = old.uuid FOR UPDATE;  -- as in knn._revise
    lifted := knn._lift_policies(old.relation);
    PERFORM knn._refuse_to_undo_edits(old, made) WHERE discard IS NOT TRUE;
    DELETE FROM knn._log l WHERE l.dataset = old.uuid;
    IF is_same THEN
        PERFORM knn._switch_triggers(old.relation, false), knn._record_merge_drift(old, made);
    ELSE
        PERFORM knn._drop_indexes(dataset), knn._detach(old);
    END IF;
    made := knn._take_place(old, made, keep_table => true);
    UPDATE knn._datasets
    SET (layout, key, basis, description, origin, revision) = (made.layout, made.key, made.basis, made.description, made.origin, revision + 1)
    WHERE uuid = old.uuid;
    PERFORM knn._generate_ids(made),
            CASE WHEN is_same THEN knn._switch_triggers(old.relation, true) ELSE knn._attach(made) END,
            knn._record_fit(made, prepared.fit), knn._log_reload(old.uuid);
    PERFORM knn._force_policies(lifted), knn._queue_index_if_needed(dataset);
    RETURN knn._announce(knn._describe(dataset));
END $$;
COMMENT ON FUNCTION knn.refresh(text, boolean) IS
'Runs a dataset''s source again with your rights, and makes the result its rows, all at once. It refuses to undo writes to the dataset itself unless discard is true. Settings, grants, policies and views stay. New columns are stored, and not compared until knn.configure names them in features.';

CREATE OR REPLACE FUNCTION knn.refresh(dataset text) RETURNS text LANGUAGE sql
RETURN knn.refresh(dataset, discard => false);
COMMENT ON FUNCTION knn.refresh(text) IS 'The same, with discard false.';
