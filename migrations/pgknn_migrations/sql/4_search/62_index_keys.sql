-- The functions of which store/index_key.py composes a key. No stored value makes one fail: an index must never refuse a write.

-- Stored indexes depend on what these functions return. Raise this when that changes, and they become stale.
CREATE OR REPLACE FUNCTION knn._key_version() RETURNS int LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN 1;

-- IMMUTABLE, as the row is never updated, so that a statement looks it up once however many keys it computes.
CREATE OR REPLACE FUNCTION knn._key_constants(id bigint) RETURNS float8[]
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
DECLARE
    seen float8[] := (SELECT constants FROM knn._keys WHERE index = id);
BEGIN
    IF seen IS NOT NULL THEN
        RETURN seen[:];  -- a copy in memory, not a pointer into the table
    ELSIF EXISTS (SELECT FROM pg_catalog.pg_proc WHERE proname = knn._index_name(id)::name) THEN
        RETURN NULL;
    END IF;
    RAISE serialization_failure USING
        MESSAGE = format('Index %s was begun after this transaction was', knn._index_name(id)), HINT = 'Run it again.';
END $$;

-- For a plan that was made without the constants. The role may have been granted them since. If not, this sets a
-- flag for knn._mark_incomplete.
CREATE OR REPLACE FUNCTION knn._key_constants_or_note(id bigint) RETURNS float8[]
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    seen float8[] := knn._key_constants(id);
BEGIN
    IF seen IS NULL THEN
        PERFORM pg_catalog.set_config('knn.unkeyed_' || id, 'on', true);
    END IF;
    RETURN seen;
END $$;

CREATE OR REPLACE FUNCTION knn._mark_incomplete(dataset_id uuid) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO knn._incomplete SELECT id FROM knn._indexes
    WHERE dataset = dataset_id AND current_setting('knn.unkeyed_' || id, true) = 'on'
        AND NOT EXISTS (SELECT FROM knn._incomplete WHERE index = id);
END $$;

-- A restore builds an index as the table's owner, before it grants anything. At any other time this is null.
CREATE OR REPLACE FUNCTION knn._key_constants_in_restore(id bigint) RETURNS float8[]
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF has_table_privilege('public', 'knn._keys'::regclass, 'SELECT') THEN
        RETURN NULL;
    END IF;
    RETURN (SELECT constants[:] FROM knn._keys
            WHERE index = id AND pg_has_role(knn._session_role(), knn._owner_of(relation), 'USAGE'));
END $$;

-- Nor can the owner then look up names in a schema, so none of these in PL/pgSQL names another function, such as knn._safe_multiply.
CREATE OR REPLACE FUNCTION knn._key_numbers(numbers float8[], fills float8[], centers float8[], factors float8[], most float8)
RETURNS float8[] LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
DECLARE
    key float8[] := factors;
    gap float8;
BEGIN
    FOR axis IN 1 .. cardinality(key) LOOP
        gap := coalesce(numbers[axis], fills[axis]) - centers[axis];
        key[axis] := CASE WHEN gap = 0 OR factors[axis] = 0 THEN 0
                          WHEN abs(ln(abs(gap)) + ln(abs(factors[axis]))) < 80
                          THEN greatest(-most, least(most, gap * factors[axis]))
                          WHEN ln(abs(gap)) + ln(abs(factors[axis])) < 0 THEN 0
                          ELSE sign(gap) * sign(factors[axis]) * most END;
    END LOOP;
    RETURN key;
END $$;

-- Within `safe` of the centre nothing overflows, and no centre is so near 0 that a product could underflow.
CREATE OR REPLACE FUNCTION knn._key_vector(stored @vector@.vector, centers @vector@.vector, factors @vector@.vector,
                                safe float8, most float8) RETURNS @vector@.vector
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN @vector@.l2_distance(stored, centers) < safe
            THEN (stored OPERATOR(@vector@.-) centers) OPERATOR(@vector@.*) factors
            WHEN stored IS NOT NULL
            THEN knn._key_numbers(stored::real[], NULL, centers::real[], factors::real[], most)::@vector@.vector END;

-- Keys know categories by a code of 52 bits, which a float8 holds exactly.
CREATE OR REPLACE FUNCTION knn._key_code(category text) RETURNS bigint
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN coalesce(hashtextextended(category COLLATE "C", 0) >> 12, 0);

CREATE OR REPLACE FUNCTION knn._key_code(number float8) RETURNS bigint
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN hashfloat8extended(number, 0) >> 12;

-- An axis for each known category. Any other is equally far from them all.
CREATE OR REPLACE FUNCTION knn._key_one_hot(code bigint, known bigint[], length float8) RETURNS float8[]
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
DECLARE
    key float8[] := array_fill(0::float8, ARRAY[cardinality(known)]);
    axis int := array_position(known, code);
BEGIN
    IF axis IS NOT NULL THEN
        key[axis] := length;
    END IF;
    RETURN key;
END $$;

-- A few axes for any number of categories: two of them differ in about half of the signs.
CREATE OR REPLACE FUNCTION knn._key_hashed(code bigint, axes int, length float8) RETURNS float8[]
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
DECLARE
    key float8[];
BEGIN
    FOR axis IN 1 .. axes LOOP
        key[axis] := CASE (code >> axis) & 1 WHEN 1 THEN length ELSE -length END;
    END LOOP;
    RETURN key;
END $$;

-- The sum of a key's blocks. Its axes have random signs, which makes this a random projection.
CREATE OR REPLACE FUNCTION knn._key_folded(key @vector@.vector, width int) RETURNS @vector@.vector
LANGUAGE sql IMMUTABLE STRICT PARALLEL SAFE
RETURN (SELECT @vector@.sum(@vector@.subvector(key, block, width))
        FROM generate_series(1, @vector@.vector_dims(key), width) AS block);

-- Makes the function of a key and, where a row's features cannot be passed as arrays, the one that takes the row.
-- They are never replaced: the index would stay valid, and wrong. A plan holds the constants, and the no-op mention
-- of a table under row-level security keeps Postgres from using that plan for another role. The SET clause lets that
-- pass in a restore, and keeps the planner from inlining the function anew for every search.
CREATE OR REPLACE FUNCTION knn._create_key_functions(id bigint, description jsonb, body text, constants float8[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    index knn._indexes := (SELECT i FROM knn._indexes i WHERE i.id = _create_key_functions.id);
    space knn._space := knn._space_of(description);
    name text := 'knn_data.' || knn._index_name(id);
    owner regrole := (SELECT relowner FROM pg_class WHERE oid = space.relation::regclass);
    template text := $f$
        CREATE FUNCTION %1$s(%2$s, regclass) RETURNS @vector@.%3$s
        LANGUAGE sql IMMUTABLE PARALLEL SAFE SET extra_float_digits = 1 SET row_security = on
        BEGIN ATOMIC SELECT %4$s; END;
        GRANT EXECUTE ON FUNCTION %1$s(%2$s, regclass) TO PUBLIC;
        ALTER FUNCTION %1$s(%2$s, regclass) OWNER TO %5$s$f$;
BEGIN
    INSERT INTO knn._keys VALUES (id, space.relation::regclass, constants);
    EXECUTE format(template, name, $f$float8[], @vector@.vector[], text[]$f$, index.type, format(
        '%s FROM coalesce(knn._key_constants_in_restore(%2$s), knn._key_constants(%2$s), knn._key_constants_or_note(%2$s)) '
        'AS constants WHERE constants IS NOT NULL AND (true OR EXISTS (SELECT FROM knn._keys))', body, id), owner);
    IF index.key_source = 'row' THEN
        EXECUTE format(template, name, space.relation, index.type,
                       format('%s(%s, $2) FROM (SELECT ($1).*) AS stored', name, knn._point_sql(space, space.unfilled)),
                       owner);
    END IF;
END $$;
