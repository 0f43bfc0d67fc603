-- The fast path: a search by an encoding's generated function, from a stored plan. It gives the rows that the general path would,
-- or null, and leaves every error and anything unusual to that.

-- The stored plans that are of their dataset's present revision. OFFSET rules out a hash join, which would cost every call more.
CREATE OR REPLACE VIEW knn._readable_fast_paths WITH (security_barrier) AS
SELECT r.name, r.relation, p.*
FROM knn._readable r, LATERAL (
    SELECT e AS encoding, index, description, space, brief_description, brief_space, number_names, real_numbers FROM knn._encodings e, LATERAL (
        SELECT * FROM knn._fast_paths WHERE encoding = e.id AND revision = r.revision OFFSET 0) stored
    WHERE e.dataset = r.uuid AND e.in_service OFFSET 0) p
WHERE NOT r.secured;
GRANT SELECT ON knn._readable_fast_paths TO PUBLIC;

-- The plan to store. Most calls read only its brief parts, which unlike the whole do not grow with every column's description.
-- Where knn._plain_point can read the queries, the only features that they describe are the categories.
CREATE OR REPLACE FUNCTION knn._fast_path_for(description jsonb, space knn._space, encoding uuid, index bigint) RETURNS knn._fast_paths
LANGUAGE plpgsql STABLE AS $$
DECLARE
    path knn._fast_paths;
    brief knn._space := space;
    categories jsonb[] := ARRAY(SELECT col FROM unnest(space.features) AS col WHERE col ->> 'kind' = 'category');
    others jsonb[] := ARRAY(SELECT col FROM unnest(space.features) AS col WHERE col ->> 'kind' <> 'category');
BEGIN
    SELECT coalesce(array_agg(col ->> 'name' ORDER BY axis), '{}'), coalesce(array_agg(axis) FILTER (WHERE col ->> 'base_type' = 'float4'), '{}')
    INTO path.number_names, path.real_numbers FROM unnest(others) WITH ORDINALITY AS feature (col, axis)
    HAVING every(col ->> 'kind' = 'number' AND col ->> 'type' IN ('float', 'integer') AND NOT col ? 'parameters') IS NOT FALSE;
    brief.unfilled := NULL;
    brief.numbers := space.numbers[:1];
    brief.features := CASE WHEN path.number_names IS NULL THEN space.features ELSE categories END;
    brief.centers := CASE WHEN space.metric = 'cosine' THEN space.centers END;
    RETURN ROW(encoding, (description ->> 'revision')::bigint, index,
               jsonb_build_object('settings', description -> 'settings', 'task', description -> 'task',
                                  'options', knn._without_nulls(jsonb_build_object('text', description #> '{options,text}'))),
               brief, path.number_names, path.real_numbers, description, space);
END $$;

-- The tail, or with a key its partition's part of it, if a stored plan still holds.
-- Up to the encoding's mark, upkeep has seen to the fit and the index's drift.
-- When there is none, the session notes the snapshot in a setting: while no transaction ends, nothing need be looked up again.
CREATE OR REPLACE FUNCTION knn._stored_plan_tail(relation regclass, encoding knn._encodings, index knn._indexes, partition_key text)
RETURNS text[] LANGUAGE plpgsql STABLE AS $$
DECLARE
    state text := CASE WHEN pg_current_xact_id_if_assigned() IS NULL THEN concat(pg_current_snapshot(), encoding.id) END;
    writes record;
BEGIN
    IF state = current_setting('pgknn.checked', true) THEN
        RETURN '{}';
    ELSIF encoding.is_copy THEN
        writes := knn._writes_since(encoding.dataset, relation, encoding.mark, partition_key);
    ELSE
        SELECT knn._tail(encoding, relation) AS ids, NULL::boolean AS is_written INTO writes;
    END IF;
    IF writes.ids IS NULL OR NOT knn._is_bearable_tail(encoding, writes.ids) OR knn._renamed_enum(encoding.enums, relation) IS NOT NULL
       OR index.id IS NOT NULL AND knn._index_relation(relation, index) IS NULL
       OR writes.is_written IS NOT FALSE AND (knn._is_fit_outdated(encoding.dataset) OR index.id IS NOT NULL AND knn._has_drifted(index)) THEN
        RETURN NULL;
    ELSIF writes.is_written IS NOT TRUE AND state IS NOT NULL AND NOT pg_is_in_recovery() THEN  -- a standby's snapshots do not show every commit
        state := set_config('pgknn.checked', state, false);
    END IF;
    RETURN writes.ids;
END $$;

-- The plan for a call of a public function, from the stored one where the call's settings leave the distances as they are.
-- With a null `voting`, it votes if the dataset has a target. `is_general` is for a call that the fast path has failed to answer.
CREATE OR REPLACE FUNCTION knn._plan_call(dataset text, k int, filter jsonb, exact boolean, changes jsonb, voting boolean,
                                          is_general boolean DEFAULT false)
RETURNS knn._search_plan LANGUAGE plpgsql STABLE SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    -- Checking these reads the table, which must then be locked and as described.
    description jsonb := CASE WHEN num_nonnulls(filter, changes) > 0 THEN knn._describe_with(dataset, changes) END;
    path record;
    tail text[];
    options knn._search_options;
BEGIN
    SELECT relation, encoding, space, p.description, (SELECT i FROM knn._indexes i WHERE i.id = p.index) AS index INTO path
    FROM knn._readable_fast_paths p
    WHERE name = dataset AND CASE jsonb_typeof(changes) WHEN 'object' THEN changes - '{k,weights,ties,class_weight}'::text[] = '{}' ELSE changes IS NULL END
        AND (space).relation = knn._qualified_name(relation);  -- which no snapshot tells
    IF FOUND AND is_general IS NOT TRUE THEN
        tail := knn._stored_plan_tail(path.relation, path.encoding, path.index, NULL);
    END IF;
    IF tail IS NULL THEN
        description := coalesce(description, knn._describe_with(dataset, NULL));
        RETURN knn._plan_search(description, k, filter, exact, coalesce(voting, description ->> 'target' IS NOT NULL));
    END IF;
    description := coalesce(description, CASE WHEN path.description ? 'labels' THEN knn._with_current_labels(path.description, path.relation) END,
                            path.description);
    options := knn._options_for(description, path.space, k, filter, coalesce(voting, description ->> 'target' IS NOT NULL));
    options.encoding := path.encoding;
    options.tail := tail;
    options.is_stored := true;
    RETURN ROW(description, description -> 'settings', path.space, options, CASE WHEN exact IS NOT TRUE THEN path.index END);
END $$;

-- The general plan for the same search, for when the generated function cannot answer. `pattern` is a partial query's.
CREATE OR REPLACE FUNCTION knn._planned_anew(was knn._search_plan, pattern jsonb DEFAULT '{}') RETURNS knn._search_plan
LANGUAGE plpgsql STABLE AS $$
DECLARE
    options knn._search_options := was.options;
    plan knn._search_plan := knn._plan_search(
        CASE WHEN options.is_stored THEN jsonb_set(knn._describe((was.space).dataset, hold => true), '{settings}', was.settings)
             ELSE was.description END || pattern, options.k, NULL, (was.index).id IS NULL, options.voting);
BEGIN
    options.is_stored := false;
    options.encoding := (plan.options).encoding;
    options.tail := (plan.options).tail;
    options.private_fit := (plan.options).private_fit;
    plan.options := options;
    RETURN plan;
END $$;

-- The point of a query that has an ordinary number under each of these names, or in each place, or else null. It is several times
-- quicker than knn._query_point. `reals` are the places of those that are stored as `real`. The features of this brief space are
-- the categories, which stay spelled as given.
CREATE OR REPLACE FUNCTION knn._plain_point(space knn._space, names text[], reals int[], query anyelement) RETURNS knn._point
LANGUAGE plpgsql STABLE AS $$
DECLARE
    given jsonb;
    numbers float8[] := '{}';
    categories text[] := '{}';
    name text;
    axis int;
    col jsonb;
BEGIN
    IF pg_typeof(query) = 'jsonb'::regtype THEN
        given := query;
    ELSIF pg_typeof(query) = 'text'::regtype THEN
        given := query::jsonb;
    ELSE
        given := CASE WHEN space.partition_column IS NULL AND space.features = '{}' THEN to_jsonb(query) ELSE knn._as_json(query) END;
    END IF;
    IF jsonb_typeof(given) = 'object' THEN
        FOREACH name IN ARRAY names LOOP
            numbers := array_append(numbers, (given -> name)::float8);
        END LOOP;
        FOREACH col IN ARRAY space.features LOOP
            categories := array_append(categories, knn._query_category(space.dataset, col, given -> (col ->> 'name')));
        END LOOP;
    ELSIF jsonb_array_length(given) = cardinality(names) AND space.features = '{}' THEN
        numbers := ARRAY(SELECT value::float8 FROM jsonb_array_elements(given));
    ELSE
        RETURN NULL;
    END IF;
    FOREACH axis IN ARRAY reals LOOP
        numbers[axis] := knn._round_as_stored('{"base_type": "float4"}', numbers[axis]);
    END LOOP;
    RETURN CASE WHEN 1e38::float8 > ALL (numbers) AND -1e38::float8 < ALL (numbers) THEN ROW(numbers, '{}', categories,
        CASE WHEN space.partition_column IS NOT NULL THEN knn._partition_key(space.dataset, space.partition_column, given) END)::knn._point END;
END $$;

-- Whether each of these categories has an axis of its own, and so was stored in that spelling when the encoding was designed.
CREATE OR REPLACE FUNCTION knn._has_own_axes(codes bigint[], categories text[]) RETURNS boolean LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    FOR n IN 1 .. cardinality(categories) LOOP
        IF array_position(codes, knn._category_code(categories[n], n)) IS NULL THEN
            RETURN false;
        END IF;
    END LOOP;
    RETURN true;
END $$;

-- Whether a point's categories are spelled as stored ones. Mostly it takes no look at the table: some row is no further than
-- `nearest`, and one with another value of any of them would be.
CREATE OR REPLACE FUNCTION knn._is_spelled_as_stored(space knn._space, point knn._point, nearest float8) RETURNS boolean
LANGUAGE sql STABLE
RETURN CASE WHEN space.metric NOT IN ('cosine', 'learned') AND knn._lookahead(nearest) < ALL (space.factors[cardinality(point.numbers) + 1:]) THEN true
            ELSE knn._with_stored_spellings(space, space.features, point.categories) = point.categories END;

-- How many encoded rows to pick for each that is to pass the options' filter. Null where so few pass that the general path is
-- quicker, as it is if one of the table's own indexes finds them. A partition is soon read, so it is not sampled.
CREATE OR REPLACE FUNCTION knn._rows_per_match(space knn._space, options knn._search_options) RETURNS int LANGUAGE plpgsql STABLE AS $$
DECLARE
    share float8 := 0.25;
BEGIN
    IF space.partition_column IS NULL THEN
        EXECUTE format('SELECT avg(((%s) IS TRUE)::int::float8) FROM %s TABLESAMPLE SYSTEM (%s) REPEATABLE (0)',
                       options.predicate, space.relation, least(100, 60000.0 / greatest(space.rows, 1))) INTO share;
    END IF;
    RETURN CASE WHEN share >= 0.02 THEN ceil(1 / share) END;
END $$;

-- The search. `neighbors` is null if it has no answer. Given the `options` of a stored plan, the query is a point. Without, it is
-- a call with no filter or settings, as the public functions take it, and the other results are what knn._vote needs.
CREATE OR REPLACE FUNCTION knn._fast_search(dataset text, query anyelement, k int, voting boolean, INOUT exact boolean,
                                            INOUT options knn._search_options DEFAULT NULL, OUT neighbors knn._candidate_row[],
                                            OUT has_searched boolean, OUT space knn._space, OUT settings jsonb)
LANGUAGE plpgsql STABLE SET plan_cache_mode = force_generic_plan SET enable_seqscan = off AS $$
DECLARE
    path record;
    encoding knn._encodings;
    index knn._indexes;
    point knn._point;
    predicate text;
    vector @vector@.vector;
    slack float8;
    size int;
    counts boolean;
    trusts_spelling boolean;
    nearest float8;
    candidates knn._candidate_row[];
BEGIN
    SELECT p.relation, p.encoding, p.index, brief_description AS description, brief_space, number_names, real_numbers INTO path
    FROM knn._readable_fast_paths p WHERE name = dataset;
    IF NOT FOUND THEN
        RETURN;
    ELSIF path.index IS NOT NULL THEN
        SELECT * INTO index FROM knn._indexes WHERE id = path.index;
    END IF;
    encoding := path.encoding;
    space := path.brief_space;
    settings := path.description -> 'settings';
    IF options.is_stored THEN
        point := query;
        predicate := nullif(options.predicate, knn._eligible_sql(space, voting));
    ELSIF voting AND (space.target IS NULL OR settings -> 'class_weight' <> 'null') THEN
        RETURN;
    ELSE
        IF path.number_names IS NULL THEN
            point := knn._query_point(space, query);
        ELSE
            point := knn._plain_point(space, path.number_names, path.real_numbers, query);
            IF point.categories <> '{}' AND space.partition_column IS NULL THEN
                trusts_spelling := knn._has_own_axes(encoding.codes, point.categories);  -- until the search can tell
                IF NOT trusts_spelling THEN
                    point.categories := knn._with_stored_spellings(space, space.features, point.categories);
                END IF;
            END IF;
        END IF;
        options := ROW(coalesce(k, knn._k_or_default(settings)), NULL, NULL, NULL, NULL, false, false, voting AND settings ->> 'ties' = 'share',
                       voting AND path.description ->> 'task' = 'regression', voting, encoding,
                       knn._stored_plan_tail(path.relation, encoding, index, point.partition_key), false, NULL);
    END IF;
    -- The data of many rows may not fit one array.
    IF point.numbers IS NULL OR options.tail IS NULL OR options.k NOT BETWEEN 1 AND (CASE WHEN voting THEN 200 ELSE 50 END)
       OR NOT options.is_stored AND knn._may_be_partial(path.description, point) THEN
        RETURN;
    ELSIF encoding.is_learned THEN
        IF knn._is_long_tail(space, options.tail) THEN
            RETURN;
        END IF;
        point := knn._placed_point(space, point);
    ELSIF array_position(point.numbers, NULL) IS NOT NULL THEN
        point := knn._filled_point(space, point);
    END IF;
    vector := knn._encode_point(encoding, point);
    slack := knn._rounding_slack(encoding, vector);
    exact := exact IS TRUE OR index.id IS NULL
             OR NOT knn._suits_index(encoding, point) AND (point.partition_key IS NULL OR settings ->> 'algorithm' <> 'hnsw');
    has_searched := true;
    IF exact THEN
        size := (options.k + options.k / 4 + 3) * CASE WHEN options.has_filter THEN knn._rows_per_match(space, options) ELSE 1 END;
        -- Encoded distances are true ones but for rounding, unless a value is clamped or a category has no axis of its own.
        counts := voting AND NOT options.is_stored AND options.tail = '{}' AND space.metric = 'minkowski' AND NOT encoding.lossy AND slack < 1e6
                  AND knn._is_head_count(space.target, settings, options) AND (point.categories = '{}' OR knn._suits_index(encoding, point));
        FOREACH size IN ARRAY array_remove(ARRAY[size, 8 * size], NULL) LOOP  -- a short list nearly always does
            candidates := knn._generated_search(space, point, options, predicate, vector, size, slack, false, counts);
            IF candidates[1].count = options.k AND candidates[1].distance IS NULL THEN
                neighbors := candidates;
                EXIT;
            END IF;
            -- With no bound it has measured every row. Only a partition may have fewer than k.
            EXIT WHEN candidates IS NULL OR CASE WHEN candidates[1].lower_bound IS NULL
                THEN cardinality(candidates) >= CASE WHEN point.partition_key IS NULL THEN options.k ELSE 1 END
                ELSE knn._lookahead(candidates[options.k].distance) < knn._least_distance(encoding, candidates[1].lower_bound, slack) END;
            candidates := NULL;
        END LOOP;
    ELSE
        candidates := knn._generated_index_search(space, point, options, predicate, index, vector, slack);
    END IF;
    IF candidates IS NOT NULL AND neighbors IS NULL THEN
        neighbors := knn._select_neighbors(candidates, options);
        IF space.radius IS NOT NULL THEN
            neighbors := knn._as_arcs(neighbors, space.radius);
        END IF;
    END IF;
    IF trusts_spelling AND neighbors IS NOT NULL THEN
        nearest := coalesce(neighbors[1].distance, (neighbors[1].lower_bound * (1 + knn._float32_error(encoding.width)) + slack) * encoding.scale);
        neighbors := CASE WHEN knn._is_spelled_as_stored(space, point, nearest) THEN neighbors END;
    END IF;
EXCEPTION WHEN data_exception OR program_limit_exceeded OR syntax_error_or_access_rule_violation THEN
    neighbors := NULL;
END $$;

-- The same for a plan that came from a stored one.
CREATE OR REPLACE FUNCTION knn._run_stored_plan(plan knn._search_plan, point knn._point, OUT neighbors knn._candidate_row[], OUT exact boolean)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    result record := knn._fast_search((plan.space).dataset, point, NULL, (plan.options).voting, (plan.index).id IS NULL, plan.options);
BEGIN
    neighbors := result.neighbors;
    exact := result.exact;
END $$;
