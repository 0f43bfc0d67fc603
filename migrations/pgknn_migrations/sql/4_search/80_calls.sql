-- What every read does before it searches, and the batch search that the Python client calls.

CREATE OR REPLACE FUNCTION knn._call_for(description jsonb, k int, filter jsonb, exact boolean, voting boolean)
RETURNS knn._call LANGUAGE plpgsql STABLE AS $$
DECLARE
    settings jsonb := description -> 'settings';
    space knn._space := knn._space_of(description);
    predicate text := knn._where(description, filter);
    filtered boolean := predicate <> 'true';
    averaging boolean := voting AND description ->> 'task' = 'regression';
    target text := CASE WHEN averaging THEN knn._stored_value(space.target) ELSE knn._label(space.target) END;
    index knn._indexes;
BEGIN
    k := coalesce(k, (settings ->> 'k')::int, 5);
    IF k NOT BETWEEN 1 AND 100000 THEN
        RAISE USING ERRCODE = CASE WHEN k < 1 THEN '22023' ELSE '54000' END,
            MESSAGE = format('k is %s in a search of dataset %L', k, space.dataset),
            HINT = 'Choose k from 1 to 100,000.';
    END IF;
    IF voting THEN
        IF space.target IS NULL THEN
            RAISE invalid_parameter_value USING
                MESSAGE = format('Dataset %L has no target, so there is nothing to predict', space.dataset),
                HINT = 'Use knn.neighbors, or create the dataset with a target.';
        END IF;
        predicate := format('%s AND %I IS NOT NULL', predicate, space.target ->> 'stored');
    END IF;
    -- An index searches at most 1,000 wide, so beyond that its recall is unknown.
    IF exact IS NOT TRUE THEN
        index := knn._ready_index(description, space);
        IF index.ef_search::bigint * k > 1000 * index.k THEN
            index := NULL;
        ELSIF index.held_out IS NOT NULL THEN
            predicate := format('%s AND %s > %s', predicate, knn._draw(space), index.held_out);
        END IF;
    END IF;
    RETURN ROW(description, settings, space,
               ROW(k, NULL, predicate, target, NULL, filtered, false, voting AND settings ->> 'ties' = 'share',
                   averaging)::knn._ask,
               index);
END $$;

CREATE OR REPLACE FUNCTION knn._described(dataset text, settings jsonb) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
DECLARE
    description jsonb := knn._describe(dataset, hold => true);
BEGIN
    RETURN CASE WHEN settings IS NULL THEN description ELSE knn._with_settings(description, settings) END;
END $$;

CREATE OR REPLACE FUNCTION knn._without(space knn._space, ask knn._ask, id text) RETURNS knn._ask
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF id IS NOT NULL THEN
        ask.predicate := format('%s AND %I <> %L', ask.predicate, space.id ->> 'stored', id);
    END IF;
    RETURN ask;
END $$;

-- SQL for a stored row as jsonb, under the user's column names. Vectors would dwarf the rest.
CREATE OR REPLACE FUNCTION knn._row_data(columns jsonb) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    objects text[] := '{}';
    pairs text[] := '{}';
    col jsonb;
BEGIN
    FOR place IN 0 .. jsonb_array_length(columns) - 1 LOOP
        col := columns -> place;
        CONTINUE WHEN col ->> 'type' = 'vector';
        IF cardinality(pairs) = 50 THEN  -- a function takes 100 arguments
            objects := objects || array_to_string(pairs, ', ');
            pairs := '{}';
        END IF;
        pairs := pairs || format(CASE WHEN col ->> 'type' = 'timestamptz' OR col ->> 'kind' = 'other'
                                      THEN '%L, knn._as_json(%I)' ELSE '%L, %I' END, col ->> 'name', col ->> 'stored');
    END LOOP;
    RETURN format('jsonb_build_object(%s)',
                  array_to_string(objects || array_to_string(pairs, ', '), ') || jsonb_build_object('));
END $$;

CREATE OR REPLACE FUNCTION knn._neighbor_rows(call knn._call, point knn._point) RETURNS SETOF knn.neighbor
LANGUAGE plpgsql STABLE AS $$
DECLARE
    ask knn._ask := call.ask;
    nearest record;
    data text := knn._row_data(call.description -> 'columns');
    hit knn._hit;
    rank int := 0;
BEGIN
    -- An index search brings a few rows along. Many would not fit one array, and a scan would make one of every row.
    ask.data := CASE WHEN ask.k <= 50 THEN data END;
    nearest := knn._nearest(call.space, point, ask, call.index);
    IF nearest.exact OR ask.data IS NULL THEN
        RETURN QUERY EXECUTE format(
            'SELECT ordinality::int, id, target, distance, (SELECT %s FROM %s AS stored WHERE ctid = hit.place), $2 '
            'FROM unnest($1) WITH ORDINALITY AS hit', data, (call.space).relation)
        USING nearest.hits, nearest.exact;
        RETURN;
    END IF;
    FOREACH hit IN ARRAY nearest.hits LOOP
        rank := rank + 1;
        RETURN NEXT ROW(rank, hit.id, hit.target, hit.distance, hit.data, false)::knn.neighbor;
    END LOOP;
END $$;

-- The rows that vote. A k that someone chose must not exceed the dataset, though under a filter any number will do.
CREATE OR REPLACE FUNCTION knn._voters(call knn._call, point knn._point, k int) RETURNS knn._hit[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
    hits knn._hit[] := (knn._nearest(call.space, point, call.ask, call.index)).hits;
    usable bigint;
BEGIN
    k := coalesce(k, (call.settings ->> 'k')::int);
    IF cardinality(hits) < k THEN
        usable := (SELECT coalesce(sum(count), 0) FROM unnest(hits));
        IF usable < k AND NOT (call.ask).filtered AND NOT row_security_active((call.space).relation) THEN
            RAISE invalid_parameter_value USING
                MESSAGE = format('k is %s, but dataset %L has only %s usable rows', k, (call.space).dataset, usable),
                HINT = 'Lower k or add rows.';
        END IF;
    END IF;
    RETURN hits;
END $$;

-- Many queries in one call: an object for each, and the components of all their vectors end to end.
CREATE OR REPLACE FUNCTION knn._search(description jsonb, queries jsonb, components real[], leave_out text[], k int,
                            radius float8, filter jsonb, exact boolean, voting boolean)
RETURNS TABLE (query int, id text, target text, distance float8, count bigint)
LANGUAGE plpgsql STABLE SET jit = off SET extra_float_digits = 1 SET DateStyle = ISO AS $$
DECLARE
    call knn._call := knn._call_for(description, k, filter, exact, voting);
    ask knn._ask := call.ask;
    width int := cardinality(components) / greatest(jsonb_array_length(queries), 1);
    point knn._point;
    hit knn._hit;
BEGIN
    ask.radius := radius;
    ask.precise := true;
    ask.target := coalesce(knn._stored_value((call.space).target), ask.target);
    FOR place IN 0 .. jsonb_array_length(queries) - 1 LOOP
        query := place;
        point := knn._point_from(call.space, queries -> place, components[place * width + 1 : (place + 1) * width]);
        FOREACH hit IN ARRAY (knn._nearest(call.space, point, knn._without(call.space, ask, leave_out[place + 1]),
                                           call.index)).hits LOOP
            id := CASE WHEN NOT ask.sharing THEN hit.id END;
            target := hit.target;
            distance := hit.distance;
            count := hit.count;
            RETURN NEXT;
        END LOOP;
    END LOOP;
END $$;
