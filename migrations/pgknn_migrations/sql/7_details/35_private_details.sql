-- A partitioned dataset's owner functions, and the calibration that a restricted role gets through them.
-- 4_search/52_private_search.sql says what they are for.

-- In the owner function: knn._calibrated for each query, or null if the dataset's calibration is not for these settings.
-- Those of partial queries come with the `compared` and `blank` that they share.
CREATE OR REPLACE FUNCTION knn._calibrated_for_restricted(dataset_id uuid, settings jsonb, k int, points knn._point[],
                                                          raws knn._raw_scores[], confidence float8) RETURNS knn.details[]
LANGUAGE plpgsql STABLE SET extra_float_digits = 1 AS $$
DECLARE
    description jsonb := knn._with_pattern(knn._describe_for_restricted(dataset_id), settings);
    plan knn._search_plan;
    calibration jsonb;
    numbers_only knn._point;
    raw knn._raw_scores;
    details knn.details[];
    hint text;
BEGIN
    IF knn._calibration_key(description) <> knn._calibration_key(knn._change_for_restricted(description, settings - '{compared,blank}'::text[]), k) THEN
        RETURN NULL;
    END IF;
    plan := CASE WHEN description ? 'compared' THEN knn._plan_search(description, NULL, NULL, false, voting => description ->> 'target' IS NOT NULL)
                 ELSE knn._plan_call(description ->> 'name', NULL, NULL, false, NULL, voting => NULL) END;
    calibration := knn._calibration_for(plan);
    FOR n IN 1 .. cardinality(raws) LOOP
        -- The dataset's statistics say which numbers are constant. Categories go by the rows that the caller sees.
        raw := raws[n];
        numbers_only.numbers := points[n].numbers;
        raw.unseen := knn._unseen_features(plan, numbers_only) || ARRAY(
            SELECT name FROM unnest(raw.unseen) name WHERE knn._feature_block(knn._named_column(description, name)) = 'categories');
        details := details || knn._calibrated(calibration, raw, confidence);
    END LOOP;
    RETURN details;
EXCEPTION WHEN OTHERS OR query_canceled THEN
    GET STACKED DIAGNOSTICS hint = PG_EXCEPTION_HINT;
    PERFORM knn._raise_without_context(SQLSTATE, SQLERRM, hint);
END $$;

-- For the restricted role. Null where the call must calibrate for itself, as an owner's would.
CREATE OR REPLACE FUNCTION knn._privately_calibrated(plan knn._search_plan, points knn._point[], raws knn._raw_scores[], confidence float8)
RETURNS knn.details[] LANGUAGE plpgsql STABLE AS $$
DECLARE
    details knn.details[];
BEGIN
    IF plan.description #> '{fit,private_scaling}' = plan.settings -> 'scaling' AND NOT (plan.options).has_filter THEN
        EXECUTE format('SELECT %s($1, $2, $3, $4, $5)', knn._owner_function((plan.description ->> 'uuid')::uuid))
        INTO details USING plan.settings || jsonb_build_object('compared', plan.description -> 'compared', 'blank', plan.description -> 'blank'),
                           (plan.options).k, points, raws, coalesce(confidence, 0.5);
    END IF;
    RETURN details;
END $$;

-- Triggers on knn._datasets. A migration cannot replace a dataset's functions, so those that they call keep their signatures.
CREATE OR REPLACE FUNCTION knn._create_owner_functions() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format($create$
        CREATE FUNCTION %1$s(%2$s) RETURNS knn._candidate_row[] %4$s RETURN knn._scan_visible_rows(%5$L, $1, $2, $3);
        CREATE FUNCTION %1$s(%3$s) RETURNS knn.details[] %4$s RETURN knn._calibrated_for_restricted(%5$L, $1, $2, $3, $4, $5);
        CREATE FUNCTION %1$s(text[]) RETURNS text[] %4$s RETURN knn._seldom_missing(knn._describe_for_restricted(%5$L), $1);
        GRANT EXECUTE ON FUNCTION %1$s(%2$s), %1$s(%3$s), %1$s(text[]) TO PUBLIC;
        ALTER FUNCTION %1$s(text[]) OWNER TO %6$s;
        ALTER FUNCTION %1$s(%2$s) OWNER TO %6$s;
        ALTER FUNCTION %1$s(%3$s) OWNER TO %6$s;
    $create$, knn._owner_function(NEW.uuid),
    'knn._point, knn._search_options, knn._visible_row[]', 'jsonb, int, knn._point[], knn._raw_scores[], float8',
    'LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off '
    'SET client_min_messages = error',  -- or debug_print_plan would send the caller the fit
    NEW.uuid, knn._owner_of(NEW.relation));
    RETURN NULL;
END $$;

-- As the schema's owner, since they may be a former owner's.
CREATE OR REPLACE FUNCTION knn._drop_owner_functions() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    function regprocedure;
BEGIN
    FOR function IN SELECT oid FROM pg_proc WHERE proname = knn._internal_name('owner', OLD.uuid) AND pronamespace = 'knn_data'::regnamespace LOOP
        EXECUTE 'DROP FUNCTION ' || function;
    END LOOP;
    RETURN NULL;
END $$;
REVOKE EXECUTE ON FUNCTION knn._drop_owner_functions FROM PUBLIC;
